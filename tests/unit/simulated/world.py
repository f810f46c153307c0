"""One endpoint's world in memory, around the real `Control`. Before each effect a handler may die or be raced."""

import contextlib
import copy
import random

from inferfleet.adapters.store.control_state import StaleError
from inferfleet.adapters.store.items import Row, typed
from inferfleet.decide.control.plan import ExecutionEnded, Removed, StepCall
from inferfleet.decide.control.world import Report
from inferfleet.flows.control.converge import Control
from inferfleet.model.api.item import INTENT, MIRROR
from inferfleet.model.state.cluster import ClusterRecord, InventoryRecord
from inferfleet.model.state.endpoint import Endpoint, Reservations
from tests.unit.installation import settings
from tests.unit.simulated.cluster import Cluster

NAME = "llm"


class Killed(BaseException):
    pass


class Items:
    def __init__(self, world):
        self.world, self.row = world, None

    def get(self, name):
        self.world.effect()
        return self.row

    def _unchanged(self, row, *guard):
        self.world.effect()
        return self.row and all(self.row.typed.get(a) == row.typed.get(a) for a in (*INTENT, "request_id", *guard))

    def update(self, row, values, guard):
        if unchanged := self._unchanged(row, *guard):
            assert values.keys() <= {*MIRROR, "desired_state"}
            if "desired_state" in values:
                assert (self.row.item.get("desired_state", "deploying"), values["desired_state"]) == (
                    "deploying",
                    "running",
                )
            self.row = Row(self.row.typed | typed(values))
        return unchanged

    def delete(self, row):
        if unchanged := self._unchanged(row):
            assert self.row.item["desired_state"] == "deleted"
            self.row = None
        return unchanged


class State:
    def __init__(self, world):
        self.world, self.record = world, Endpoint(name=NAME).model_dump_json()
        self.works, self.revisions, self.ledgers, self.observations, self.heartbeats = {}, {}, {}, {}, {}
        self.commits, self.events, self.faults, self.inventories = 0, [], {}, {}

    def endpoint(self, name):
        self.world.effect()
        return Endpoint.model_validate_json(self.record)

    def reports(self, name, regions):
        self.world.effect()
        return {
            region: Report(self.observations.get(region), self.faults.get(region), self.heartbeats.get(region))
            for region in regions
        }

    def revision(self, name, revision):
        if revision not in self.revisions:
            raise StaleError
        return self.revisions[revision]

    def manifest(self, name, identity):
        return self.revision(name, identity).text

    def cluster_record(self, region):
        stocktake = InventoryRecord(at=self.world.now, inventory=self.inventories[region]) if self.inventories else None
        return ClusterRecord(heartbeat=self.heartbeats.get(region), stocktake=stocktake)

    def ledger(self, name):
        return self.ledgers.get(name, Reservations())

    def commit(self, plan, now):
        self.world.effect()
        if Endpoint.model_validate_json(self.record).version != plan.endpoint.version:
            raise StaleError
        plan.endpoint.version += 1
        self.record, self.commits = plan.endpoint.model_dump_json(), self.commits + 1
        self.works = {k: v for k, v in (self.works | copy.deepcopy(plan.work)).items() if v}
        self.revisions = {k: v for k, v in (self.revisions | plan.revisions).items() if v}
        self.ledgers |= plan.ledgers
        self.events += plan.events

    def backup(self):
        return copy.deepcopy((self.record, self.works, self.revisions, self.ledgers, self.observations))

    def restore(self, backup):
        self.record, self.works, self.revisions, self.ledgers, self.observations = copy.deepcopy(backup)


class Messages:
    """Both the queues, which the sweeps stand in for here, and the state machine."""

    def __init__(self, world):
        self.world, self.due, self.waiting, self.started = world, set(), {}, set()

    def send(self, regions, name):
        self.world.effect()

    def start(self, execution, name, rollout):
        self.world.effect()
        if execution not in self.started:
            self.started.add(execution)
            self.due.add(execution)

    def answer(self, token, done):
        self.world.effect()
        if (execution := self.waiting.pop(token, None)) and not done:
            self.due.add(execution)


class World:
    def __init__(self, seed=0, gpus=100, **changes):
        self.random, self.now, self.settings = random.Random(seed), 1.8e9, settings(**changes)
        self.items, self.state, self.messages = Items(self), State(self), Messages(self)
        self.clusters = {region: Cluster(self, region, gpus) for region in self.settings.clusters}
        self.pins = []
        self.control = Control(
            self.settings, self.items, self.state, self.messages, self.messages, self.pins.append, lambda: self.now
        )
        self.interfere, self.check = lambda same_queue: None, lambda: None
        self.removals, self.writes = [], 0

    def effect(self, same_queue=False):
        self.now += 0.001
        self.interfere(same_queue)

    @property
    def item(self):
        return self.items.row and self.items.row.item

    @property
    def status(self):
        return self.item["status"]

    def write(self, item):
        self.writes += 1
        self.items.row = Row(typed(item | {"request_id": str(self.writes)}))

    def delete_row(self):
        if self.items.row:
            self.removals.append(Removed(self.item))
        self.items.row = None

    def handle(self, signal=None):
        """False if the handler died."""
        with contextlib.suppress(Killed, StaleError):
            self.control.converge(NAME, signal)
            return True
        return False

    def deliver_removals(self):
        for removal in list(self.removals):
            if self.handle(removal) and removal in self.removals:
                self.removals.remove(removal)

    def run_executions(self):
        for execution in sorted(self.messages.due):
            self.messages.due.discard(execution)
            token = f"{execution}-{self.random.random()}"
            self.messages.waiting[token] = execution
            if not self.handle(StepCall(execution, token)) and self.messages.waiting.pop(token, None):
                self.messages.due.add(execution)

    def resync(self):
        record, messages = Endpoint.model_validate_json(self.state.record), self.messages
        alive = {*messages.due, *messages.waiting.values()}
        ended = record.active_rollout and record.execution in messages.started - alive
        self.handle(ExecutionEnded(record.execution, False) if ended else None)
        # A task whose token was lost with the state table times out.
        for token, execution in list(messages.waiting.items()):
            if not record.rollout or token != record.rollout.token:
                messages.answer(token, done=execution != record.execution)

    def round(self, seconds=20):
        self.now += seconds
        for cluster in self.clusters.values():
            cluster.survey()
        self.deliver_removals()
        self.resync()
        self.run_executions()
        for cluster in self.clusters.values():
            cluster.reconcile()
            cluster.tick()
            self.check()

    def settle(self, quiet_seconds=400):
        """Until nothing has been decided for that long."""
        quiet = 0
        for _ in range(3000):
            commits, seconds = self.state.commits, 20 if quiet < 100 else 150
            self.round(seconds)
            quiet = quiet + seconds if self.state.commits == commits else 0
            if quiet >= quiet_seconds:
                return
        raise AssertionError(f"it never settles: {self.item and self.item.get('status')}")
