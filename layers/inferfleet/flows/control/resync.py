"""Compares every item with its record, so that a lost event, a dead handler or a dead execution heals."""

from dataclasses import dataclass
from functools import cache, partial

from inferfleet.adapters.aws.metrics import publish
from inferfleet.adapters.log import logger
from inferfleet.adapters.store.control_state import report_in
from inferfleet.adapters.store.items import Row
from inferfleet.adapters.store.records import unpack_any
from inferfleet.decide.control.mirror import reflection
from inferfleet.decide.control.plan import ExecutionEnded, Signal, plan
from inferfleet.decide.control.world import World, darkness
from inferfleet.flows.control.converge import Control
from inferfleet.model.api.settings import Settings
from inferfleet.model.api.status import State
from inferfleet.model.resources import Metric
from inferfleet.model.state.endpoint import Endpoint

_COUNTED = {
    Metric.HEALTHY: [State.HEALTHY],
    Metric.UPDATING: [State.UPDATING, State.UPSCALING, State.DOWNSCALING],
    Metric.UNHEALTHY: [State.UNHEALTHY],
    Metric.DEPLOY_FAILED: [State.DEPLOY_FAILED],
}


@dataclass(frozen=True)
class Census:
    missing: list[str]
    """Endpoints that serve though their row is absent."""
    stale_clusters: list[str]
    orphans: list[str]
    failed: list[str]
    states: dict[str, State]


def _execution_signal(control: Control, endpoint: Endpoint) -> Signal:
    rollout, execution = endpoint.active_rollout, endpoint.execution
    if rollout is None or execution is None:
        return None
    status = control.executions.status(execution)
    if status == "RUNNING" or (status is None and rollout.token is None):
        return None
    return ExecutionEnded(execution, stopped_by_someone=status == "ABORTED")


def _is_behind(endpoint: Endpoint, row: Row | None, world: World) -> bool:
    decided = plan(endpoint, row.item if row else None, None, world)
    unstarted = endpoint.active_rollout is not None and endpoint.active_rollout.token is None
    return decided.changed or decided.step_due or unstarted or bool(row and reflection(row.item, decided.endpoint))


def resync(control: Control) -> Census:
    """Decides on a bulk read, which may be a moment old, and converges afresh only where that shows a difference."""
    settings, state, now = control.settings, control.state, control.clock()
    rows = {row.name: row for row in control.items.scan()}
    records, report_rows = state.endpoint_rows(), state.all_report_rows(settings.clusters)
    read_ledger, read_cluster = cache(state.ledger), cache(state.cluster_record)
    behind: dict[str, Signal] = {}
    absent, states = [], {}
    for name in rows.keys() | records.keys():
        try:
            endpoint = unpack_any(Endpoint, records.get(name)) or Endpoint(name=name)
            reports = {region: report_in(report_rows, region, name) for region in endpoint.sites}
            world = World(
                settings,
                now,
                reports,
                partial(state.revision, name),
                read_ledger,
                read_cluster,
                partial(state.manifest, name),
            )
            if name not in rows and endpoint.regions:
                absent.append(name)
            if endpoint.status and not endpoint.gone:
                states[name] = endpoint.status.state
            signal = _execution_signal(control, endpoint)
            if signal or _is_behind(endpoint, rows.pop(name, None), world):
                behind[name] = signal
        except Exception:
            behind[name] = None
    failed = control.converge_all(behind)
    heartbeats = {region: report_in(report_rows, region, "").heartbeat for region in settings.clusters}
    return Census(
        missing=[name for name in absent if control.items.get(name) is None and state.endpoint(name).regions],
        stale_clusters=[region for region, beat in heartbeats.items() if darkness(region, beat, 0, settings, now)],
        orphans=[f"{name} in {region}" for region, beat in heartbeats.items() if beat for name in beat.orphans],
        failed=sorted(failed),
        states=states,
    )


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
