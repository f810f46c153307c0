"""Compares every item with its record, so that a lost event, a dead handler or a dead execution heals."""

import hashlib
from dataclasses import dataclass, field

from pydantic_core import from_json, to_json

from inferfleet.adapters.aws.metrics import publish
from inferfleet.adapters.log import logger
from inferfleet.adapters.store.control_state import reports_in
from inferfleet.adapters.store.items import Row
from inferfleet.adapters.store.records import unpack_any
from inferfleet.decide.control.observed import ClusterCondition
from inferfleet.decide.control.plan import is_at_rest, plan
from inferfleet.decide.control.report.item_patch import item_patch
from inferfleet.decide.control.signals import Signal
from inferfleet.decide.control.snapshot import NotLoadedError, Snapshot
from inferfleet.flows.control.converge import Control
from inferfleet.flows.control.watchdog import Watchdog
from inferfleet.model.api.settings import Settings
from inferfleet.model.api.status import State
from inferfleet.model.resources import Metric
from inferfleet.model.state import keys
from inferfleet.model.state.base import Stored
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.keys import Key
from inferfleet.model.state.revision import Revision, StoredManifest

_COUNTED = {
    Metric.HEALTHY: [State.HEALTHY],
    Metric.UPDATING: [State.UPDATING, State.UPSCALING, State.DOWNSCALING],
    Metric.UNHEALTHY: [State.UNHEALTHY],
    Metric.DEPLOY_FAILED: [State.DEPLOY_FAILED],
}
# Endpoints whose decisions need further rows have them read together, for this many at a time.
WAITING_FOR_ROWS = 100


@dataclass
class Census:
    states: dict[str, State] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    """Endpoints that serve though their item is absent."""
    stale_clusters: list[str] = field(default_factory=list)
    orphans: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


class Resync:
    """Decides on a bulk read, which may be a moment old, and converges afresh only where that shows a difference.

    A decision depends only on what it reads. So while the function stays warm, it remembers a digest of the rows of
    each endpoint that was at rest, and does not unpack them again until they, or the clusters' conditions, change.
    """

    def __init__(self, control: Control) -> None:
        self._control, self._watchdog = control, Watchdog(control.executions)
        self._at_rest: dict[bytes, State | None] = {}

    def run(self) -> Census:
        control, settings, now = self._control, self._control.settings, self._control.clock()
        # As text, an item takes a tenth of the memory.
        items = {row.name: to_json(row.typed) for row in control.items.scan()}
        packed, reports = control.state.endpoint_rows(), control.state.all_report_rows(settings.clusters)
        clusters, _, orders = control.state.surroundings(settings, [], [keys.ORDERS])
        fleet = to_json([list(orders.values()), [_gist(cluster, now) for cluster in clusters.values()]])
        orphaned = frozenset[str]().union(*(cluster.orphans for cluster in clusters.values()))
        census, check, remembered = Census(), _Check(control, self._watchdog), self._at_rest
        for name in sorted(items.keys() | packed.keys()):
            text, stored = items.get(name, b""), to_json([packed.get(name), reports.get(name)])
            digest = hashlib.blake2b(fleet + text + stored, digest_size=16).digest()
            if digest in remembered and name not in orphaned:
                state = check.at_rest[digest] = remembered[digest]
            else:
                try:
                    record = unpack_any(Endpoint, packed.get(name)) or Endpoint(name=name)
                    reported = reports_in(reports.get(name, {}), record.deployments)
                except Exception:
                    check.behind[name] = None
                    continue
                item = Row(from_json(text)).item if text else None
                check.add(Snapshot(settings, now, record, item, clusters, reported, orders), digest)
                state = _state_of(record)
                census.missing += [name] if item is None and record.allocations.clusters else []
            if state:
                census.states[name] = state
        check.finish()
        self._at_rest, census.failed = check.at_rest, sorted(control.converge_all(check.behind))
        census.missing = [name for name in census.missing if _is_missing(control, name)]
        # If both tables have lost an endpoint, only its objects show that it still serves.
        census.missing += sorted(orphaned - items.keys() - packed.keys())
        census.stale_clusters = [id for id, cluster in clusters.items() if cluster.is_silent(now)]
        census.orphans = [f"{name} in {id}" for id, cluster in clusters.items() for name in sorted(cluster.orphans)]
        return census


def _gist(cluster: ClusterCondition, now: float) -> object:
    """All of a cluster's condition that a decision at rest depends on."""
    return cluster.older, cluster.newer, bool(cluster.swept_at), cluster.is_silent(now) and cluster.silence


def _state_of(record: Endpoint) -> State | None:
    return record.report.status.state if record.report.status and not record.gone else None


def _is_missing(control: Control, name: str) -> bool:
    """The bulk read may be out of date, so this asks again."""
    return control.items.get(name) is None and bool(control.state.endpoint(name).allocations.clusters)


@dataclass
class _Check:
    """Sorts endpoints into those that are behind and those that are at rest."""

    control: Control
    watchdog: Watchdog
    behind: dict[str, Signal] = field(default_factory=dict)
    at_rest: dict[bytes, State | None] = field(default_factory=dict)
    _waiting: list[tuple[Snapshot, list[Key[Stored]]]] = field(default_factory=list)
    _loaded: dict[Key[Stored], Stored | None] = field(default_factory=dict)

    def add(self, snapshot: Snapshot, digest: bytes | None) -> None:
        record = snapshot.record
        try:
            effects = plan(snapshot)
            signal = self.watchdog.check(snapshot, step_due=effects.step_due)
        except NotLoadedError as needed:
            self._waiting.append((snapshot, needed.missing))
            if digest and len(self._waiting) >= WAITING_FOR_ROWS:
                self.finish()
            return
        except Exception:
            self.behind[record.name] = None
            return
        unstarted = record.releases.active is not None and record.releases.active.token is None
        patch = snapshot.item is not None and item_patch(snapshot.item, record)
        if signal or effects.writes or effects.step_due or unstarted or patch:
            self.behind[record.name] = signal
        elif digest and is_at_rest(snapshot):
            self.at_rest[digest] = _state_of(record)

    def finish(self) -> None:
        while waiting := self._waiting:
            self._waiting = []
            try:
                self._loaded |= self.control.state.load(
                    {key for _, needed in waiting for key in needed} - self._loaded.keys()
                )
            except Exception:
                self.behind |= {snapshot.record.name: None for snapshot, _ in waiting}
                continue
            for snapshot, needed in waiting:
                # A decision that reads further rows depends on more than the digest covers.
                self.add(snapshot.with_rows({key: self._loaded[key] for key in needed}), None)
        # Inventories and reservations serve every endpoint, but a revision serves only its own.
        self._loaded = {key: row for key, row in self._loaded.items() if not isinstance(row, Revision | StoredManifest)}


def report(census: Census, settings: Settings) -> None:
    needs = {
        Metric.MISSING_ITEMS: census.missing,
        Metric.STALE_CLUSTERS: census.stale_clusters,
        Metric.ORPHANS: census.orphans,
    }
    counts = [(metric, sum(state in states for state in census.states.values())) for metric, states in _COUNTED.items()]
    publish(settings.installation, [*counts, *((metric, len(names)) for metric, names in needs.items())])
    for name, state in census.states.items() if settings.endpoint_metrics else ():
        publish(settings.installation, [(Metric.STATE, state.number)], endpoint=name)
    if any(needs.values()):
        logger.warning("needs a person", needs={metric: names[:100] for metric, names in needs.items()})
