"""A large fleet's two tables, as the real decisions leave them when every cluster does at once what it is told."""

import time
from collections import defaultdict
from collections.abc import Iterator

from inferfleet.adapters.store.items import Row, typed
from inferfleet.adapters.store.records import pack
from inferfleet.decide.control.observed import ClusterCondition, ClusterReport
from inferfleet.decide.control.plan import Effects, plan
from inferfleet.decide.control.report.item_patch import item_patch
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.flows.control.converge import decide_with
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.resources import HEARTBEAT, Partition
from inferfleet.model.state import keys
from inferfleet.model.state.assignment import Assignment
from inferfleet.model.state.base import Stored, Versioned
from inferfleet.model.state.cluster import InventoryRecord
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.inventory import Inventory, Machine, Offer, Pool, Stock
from inferfleet.model.state.keys import Key
from inferfleet.model.state.observation import Bill, Heartbeat, Observation, RevisionStatus

MACHINE = Machine(accelerator="nvidia", gpus=1, gpu_mib=22888, architecture="amd64", cpus=8, ram_mib=32768)
OUTAGE_SECONDS = 3600


def _observation(assignment: Assignment, now: float) -> Observation:
    counts = {one.revision: one.replicas for one in assignment.revisions}
    return Observation(
        generation=assignment.generation,
        applied=True,
        routed=True,
        shift=assignment.shift,
        drained=True,
        revisions={revision: RevisionStatus(replicas=n, ready=n, pods=n) for revision, n in counts.items()},
        bill=Bill(gpus={"g5.2xlarge": sum(counts.values())}, per_hour=1.2 * sum(counts.values())),
        changed_at=now,
    )


class Fleet:
    def __init__(self, regions: list[str]) -> None:
        clusters = {region: {"name": region, "nodes": "karpenter"} for region in regions}
        self.settings = Settings.model_validate(
            {"installation": "bench", "account": "111122223333", "home_region": regions[0], "clusters": clusters}
        )
        self.now, self.items = time.time(), dict[str, Json]()
        self._rows: dict[Key[Stored], Stored] = {}
        self._clusters: dict[str, ClusterCondition] = {}
        self._sweep(regions)

    def add(self, item: Json) -> None:
        self.items[item["endpoint_name"]] = Row(typed(item)).item
        self._settle(item["endpoint_name"])

    def darken(self, region: str) -> None:
        """The region stops reporting, and enough time passes for placed endpoints to leave it."""
        for _ in range(2):
            self.now += OUTAGE_SECONDS
            self._sweep([one for one in self._clusters if one != region])
            for name in self.items:
                self._settle(name)

    def item_rows(self) -> list[Json]:
        return [typed(item) for item in self.items.values()]

    def state_rows(self) -> dict[str, dict[str, Json]]:
        """By partition and name."""
        rows: dict[str, dict[str, Json]] = defaultdict(dict)
        for partition, name, record in self._records():
            rows[partition][name] = pack(partition, name, record)
        return rows

    def _records(self) -> Iterator[tuple[str, str, Stored]]:
        unread = (Partition.EVENT.of(), Partition.ASSIGNMENT.of())
        yield from ((k.partition, k.name, row) for k, row in self._rows.items() if not k.partition.startswith(unread))
        for id, cluster in self._clusters.items():
            yield Partition.CLUSTER.of(id), HEARTBEAT, cluster.heartbeat or Heartbeat()

    def _sweep(self, regions: list[str]) -> None:
        for region in regions:
            offer = Offer(price=1 + list(self.settings.clusters).index(region) / 10, pools=["gpus"])
            stock = Stock(machine=MACHINE, offers={"on-demand": offer})
            inventory = Inventory(types={"g5.2xlarge": stock}, pools={"gpus": Pool()}, pending={})
            self._rows[keys.inventory(region)] = InventoryRecord(at=self.now, inventory=inventory)
            self._clusters[region] = ClusterCondition(self.settings, region, Heartbeat(at=self.now, tried_at=self.now))

    def _settle(self, name: str) -> None:
        while (effects := self._decide(name)).writes:
            for key, row in effects.writes.items():
                self._rows.pop(key, None)
                if row is not None:
                    self._rows[key] = row.but(version=row.version + 1) if isinstance(row, Versioned) else row
            for cluster, work in effects.work.items():
                if not self._clusters[cluster].is_silent(self.now):
                    self._rows[keys.observation(cluster, name)] = _observation(work.assignment, self.now)
            if patch := item_patch(self.items[name], effects.record):
                self.items[name] |= Row(typed(patch.values)).item

    def _decide(self, name: str) -> Effects:
        record = stored if isinstance(stored := self._rows.get(keys.endpoint(name)), Endpoint) else Endpoint(name=name)
        seen = {id: self._rows.get(keys.observation(id, name)) for id in record.deployments}
        reports = {id: ClusterReport(one) for id, one in seen.items() if isinstance(one, Observation)}
        snapshot = Snapshot(self.settings, self.now, record, self.items[name], self._clusters, reports)
        return decide_with(lambda missing: {key: self._rows.get(key) for key in missing}, plan, snapshot)
