"""An installation in memory: two tables, some clusters, and the product's own flows between them.

Nothing runs unless an event asks for it. An event becomes a task, such as one invocation of `reconcile`, and tasks take
no time. When none is left, the clock jumps to whatever is due next: a pod's start, a survey's poll or the schedule.
"""

import itertools
import random
from datetime import UTC, datetime
from typing import NamedTuple

from tests.simulation.cluster import Cluster
from tests.simulation.dynamodb import DynamoDB, Table
from tests.simulation.endpoint import Endpoint
from tests.simulation.executions import Executions
from tests.simulation.product import ITEMS, STATE, Product

US, EU, AP = "us-east-1", "eu-west-1", "ap-northeast-1"
GREEN = f"{US}-green"
QUEUE_URL = "https://sqs.us-east-1.amazonaws.com/111122223333/jobs"
SWEEP_SECONDS, POLL_SECONDS, DRAIN_SECONDS, RESTORE_SECONDS = 60, 15, 3, 600
# While nothing happens the schedule fires less often, though not so seldom that a heartbeat counts as missed.
IDLE_SWEEP_SECONDS = 150
_GATEWAY = {"name": "inference", "namespace": "gateway", "controller": "generic", "url": "https://models.example.com"}
SETTINGS = {
    "installation": "test",
    "account": "111122223333",
    "home_region": US,
    "clusters": {
        US: {"name": "us", "gateways": [_GATEWAY], "model_claim": "models"},
        EU: {"name": "eu", "nodes": "karpenter", "gateways": [_GATEWAY | {"controller": "alb"}]},
        AP: {"name": "ap", "nodes": "managed"},
    },
    "allowed_namespaces": ["gco-inference", "team-b"],
    "allowed_queues": ["arn:aws:sqs:us-east-1:111122223333:jobs"],
    "timings": {"sweep_seconds": SWEEP_SECONDS, "drain_seconds": DRAIN_SECONDS, "hold_seconds": 30, "bake_seconds": 30},
}
SIBLING = {GREEN: {"name": "green", "region": US, "gateways": [_GATEWAY | {"url": "https://green.example.com"}]}}
# Unless the world is shuffled, tasks run in this order, which lets the most events share one invocation.
_ORDER = ["tick", "reconcile", "sweep", "observe", "pin", "removal", "step", "converge", "resync"]
_MOST_TASKS_AT_ONCE = 5000


class Killed(BaseException):
    """Ends an invocation at once. It is no Exception, so that the product cannot catch it."""


class Event(NamedTuple):
    endpoint: str
    kind: str
    detail: dict


class ItemWrite(NamedTuple):
    """The product changed a row of the endpoints table."""

    before: dict | None
    after: dict | None


class TableLoss(NamedTuple):
    """The state table was emptied or restored."""


class World:
    def __init__(self, gpus=12, spot=0, node_gpus=1, sibling=False, **settings):
        """Each cluster gets nodes with this many on-demand and spot GPUs. With `sibling`, US has a second cluster."""
        settings = SETTINGS | {"clusters": SETTINGS["clusters"] | (SIBLING if sibling else {})} | settings
        self.evacuated = set()
        """The clusters that were ever evacuated, and so may be in a restored table."""
        self.now, self.activity, self._ids = 1.8e9, 0, itertools.count(1)
        self.events, self.errors, self.alarms, self.cluster_orders = [], [], {}, {}
        self.hub_commit, self.hub_failure, self.mirrors, self.queue_length = "c" * 40, None, {}, 0
        self.watchers, self.recorders = [self._fail_on_errors], []
        """Watchers are called after every task, and recorders with everything that `record` is given."""
        self.suspended = set()
        """The kinds of task that are dropped, as if their function were down."""
        self.rounds_since_disturbed = 0
        self._tasks, self._running, self._random, self.removed_rows = {}, [], None, {}
        self._interruptions, self._events_to_lose, self._user_is_writing = [], 0, False
        self._sweep_at, self._swept_activity, self._poll_at = self.now, None, {}
        self.items, self.state = Table(["endpoint_name"], self._on_item), Table(["pk", "sk"], self._on_state)
        self.dynamodb = DynamoDB({ITEMS: self.items, STATE: self.state}, self.before_call)
        self.executions, self.endpoints, self.clusters = Executions(self), {}, {}
        for region, cluster in settings["clusters"].items():
            alb = any(gateway["controller"] == "alb" for gateway in cluster.get("gateways", []))
            self.clusters[region] = Cluster(self, region, alb=alb)
            self.clusters[region].add_nodes(gpus // node_gpus, gpus=node_gpus)
            self.clusters[region].add_nodes(spot // node_gpus, "spot", node_gpus)
        self._watched = {region: set() for region in self.clusters}
        self.settings = self.cluster_settings = settings
        self.product = Product(self, settings)

    def endpoint(self, name="llm"):
        return self.endpoints.setdefault(name, Endpoint(self, name))

    def new_id(self):
        return f"id-{next(self._ids)}"

    # Passing time.

    def run(self, seconds=0, until=None):
        """Runs for that long, or until the condition holds. It says whether the condition ended it."""
        end = self.now + seconds
        while True:
            for count in itertools.count():
                if until and until():
                    return True
                if not self.step():
                    break
                assert count < _MOST_TASKS_AT_ONCE, f"the functions keep waking each other: {list(self._tasks)}"
            if self.now >= end:
                return False
            self._advance(end)

    def run_until(self, condition, seconds=3600):
        assert self.run(seconds, condition), f"still waiting after {seconds} s: {self._statuses()}"

    def settle(self, quiet_seconds=400):
        """Runs until no pod, object or item has changed for that long."""
        deadline, quiet_since = self.now + 6 * 3600 + quiet_seconds, self.now
        while self.now - quiet_since < quiet_seconds:
            assert self.now < deadline, f"it never settles: {self._statuses()}"
            before = self.activity
            self.run(SWEEP_SECONDS)
            quiet_since = quiet_since if self.activity == before else self.now

    def skip(self, seconds):
        """Time passes in which no function runs. After it, the schedules fire."""
        self.now += seconds
        self._sweep_at = self.now
        self.disturb()
        self._advance(self.now)

    def _statuses(self):
        return {name: (endpoint.status, endpoint.regions) for name, endpoint in self.endpoints.items()}

    def _advance(self, end):
        dues = {region: due for region, cluster in self.clusters.items() if (due := cluster.due) is not None}
        self.now = max(self.now, min(end, self._sweep_at, *dues.values(), *self._poll_at.values()))
        for region, due in dues.items():
            if due <= self.now:
                self.enqueue("tick", region)
        for region in [region for region, due in self._poll_at.items() if due <= self.now]:
            del self._poll_at[region]
            self.enqueue("observe", region, self._watched[region])
        if self._sweep_at <= self.now:
            idle, self._swept_activity = self._swept_activity == self.activity, self.activity
            self._sweep_at = self.now + (IDLE_SWEEP_SECONDS if idle else SWEEP_SECONDS)
            self.rounds_since_disturbed += 1
            self.executions.time_out_tokens()
            for region in self.clusters:
                self.enqueue("sweep", region)
            self.enqueue("resync", "")

    @property
    def caught_up(self):
        """The product has had every chance to see what is so and to act on it, in the clusters that it can reach."""
        return (
            not self._tasks
            and self.rounds_since_disturbed >= 2
            and not any(cluster.changed for cluster in self.clusters.values() if cluster.up)
        )

    # Faults.

    def disturb(self):
        """Notes that something happened which only the next sweeps and resyncs are sure to notice."""
        self.rounds_since_disturbed, self._swept_activity = 0, None
        self._sweep_at = min(self._sweep_at, self.now + SWEEP_SECONDS)

    def shuffle(self, seed):
        """From now on tasks run in an order that the seed decides. A seed of 0 is the usual order."""
        self._random = random.Random(seed) if seed else None

    def set_reachable(self, region, up):
        cluster = self.clusters[region]
        cluster.up, cluster.down_at = up, self.now if cluster.up else cluster.down_at
        self.disturb()

    def set_router(self, on, stacks=("control", "clusters")):
        """Deploys these stacks with the setting on or off."""
        changed = self.settings | {"router": on}
        self.cluster_settings = changed if "clusters" in stacks else self.cluster_settings
        self.settings = changed if "control" in stacks else self.settings
        self.product = Product(self, self.settings, self.cluster_settings)
        self.disturb()

    def freeze(self, seconds):
        """Deploys every stack with a freeze that begins now."""
        start, end = (datetime.fromtimestamp(self.now + offset, UTC).isoformat() for offset in (0, seconds))
        freezes = {"freezes": [{"start": start, "end": end, "reason": "the sale"}]}
        self.settings, self.cluster_settings = self.settings | freezes, self.cluster_settings | freezes
        self.product = Product(self, self.settings, self.cluster_settings)
        self.disturb()

    def lose_events(self, count):
        """The next stream records and queue messages never arrive."""
        self._events_to_lose = count

    def repeat_events(self):
        """Every function gets an old event again, a deleted row's last one too."""
        for name in self.endpoints:
            self.enqueue("removal" if name in self.removed_rows else "converge", name)
            for region in self.clusters:
                self.enqueue("reconcile", region, [name])

    def interrupt(self, calls, action):
        """Runs the action in the middle of an invocation, after that many more calls to AWS or Kubernetes."""
        self._interruptions.append([calls, action])

    def kill(self):
        """As an interruption, this ends the invocation."""
        raise Killed

    def overtake(self, tasks=8):
        """As an interruption, this lets other invocations run first."""
        for name in self.endpoints:
            self.enqueue("converge", name)
        for _ in range(tasks):
            self.step()

    def calm(self):
        self._interruptions, self._events_to_lose = [], 0
        self.shuffle(0)

    def lose_table(self):
        self._replace_state({})

    def restore_table(self, backup):
        """`backup` is from `world.state.backup()`."""
        self._replace_state(backup)
        self.skip(RESTORE_SECONDS)

    def _replace_state(self, rows):
        # The surveys' leases were in the table, so each survey ends.
        self.state.restore(rows)
        self.product.end_surveys()
        self._watched, self._poll_at = {region: set() for region in self.clusters}, {}
        self.record(TableLoss())
        self.disturb()

    def order_cluster(self, region, order):
        """`inferfleet cluster cordon`, `drain`, `evacuate` or `uncordon`."""
        self.evacuated |= {region} if order == "evacuate" else set()
        self.cluster_orders[region] = order
        self.product.enter()
        self.product.order_cluster(region, order)
        self.disturb()

    # What the fakes call.

    def record(self, happening):
        self.activity += 1
        for recorder in self.recorders:
            recorder(happening)

    def announce(self, endpoint, kind, detail):
        self.events.append(Event(endpoint, kind, detail))
        self.record(self.events[-1])

    def write_as_user(self, endpoint, row):
        self._user_is_writing = True
        self.items.store(endpoint.key, row)
        self._user_is_writing = False
        self.disturb()

    def _on_item(self, before, after):
        name = (after or before)["endpoint_name"]["S"]
        if not self._user_is_writing:
            self.record(ItemWrite(before, after))
        if after is None:
            self.removed_rows[name] = before
            self.enqueue("removal", name)
        elif self._user_is_writing:
            # The echo of a status write is left out for speed. `repeat_events` stands in for it.
            self.notify("converge", name)

    def _on_state(self, before, after):
        self.product.on_state_change(before, after)

    def send(self, messages):
        for region, name in sorted(messages):
            self.before_call()
            self.notify("reconcile", region, [name])

    def notify(self, *task):
        if self._events_to_lose:
            self._events_to_lose -= 1
            self.disturb()
        else:
            self.enqueue(*task)

    def enqueue(self, kind, subject, names=()):
        if kind not in self.suspended:
            self._tasks.setdefault((kind, subject), set()).update(names)

    def before_call(self):
        if self._interruptions and len(self._running) == 1:
            first = self._interruptions[0]
            first[0] -= 1
            if first[0] < 0:
                del self._interruptions[0]
                self.disturb()
                first[1]()

    # Tasks.

    def _may_start(self, task):
        """A cluster has one survey and one consumer of an endpoint's messages. Pods change only between tasks."""
        exclusive = lambda kind, subject: ("observe" if kind == "sweep" else kind, subject)  # noqa: E731
        return task[0] == "converge" or (task[0] != "tick" and exclusive(*task) != exclusive(*self._running[-1]))

    def step(self):
        """Runs one task, and says whether there was one."""
        tasks = [*filter(self._may_start, self._tasks)] if self._running else [*self._tasks]
        if not tasks:
            return False
        task = self._random.choice(sorted(tasks)) if self._random else min(tasks, key=lambda t: _ORDER.index(t[0]))
        names = self._tasks.pop(task)
        self.now += 0.001
        self.product.enter()
        self._running.append(task)
        try:
            done = getattr(self, f"_run_{task[0]}")(task[1], names) is not False
        except Killed:
            done = False
        except Exception as error:
            done = False
            self.errors.append(error)
        finally:
            self._running.pop()
        if not done:
            self.disturb()
            # Only these are sure to be retried. The product has to make up for the others.
            if task[0] in ("removal", "step") and not self.errors:
                self.enqueue(*task)
        for watcher in () if self._running else self.watchers:
            watcher()
        return True

    def _fail_on_errors(self):
        if self.errors:
            raise AssertionError(f"an invocation met an error: {self.errors[0]!r}") from self.errors[0]

    def _run_tick(self, region, _):
        cluster = self.clusters[region]
        cluster.tick()
        if watched := cluster.changed & self._watched[region]:
            self.enqueue("observe", region, watched)

    def _run_reconcile(self, region, names):
        self.product.reconcile(region, names)

    def _run_sweep(self, region, _):
        self._run_observe(region, None)

    def _run_observe(self, region, names):
        cluster = self.clusters[region]
        cluster.changed = set() if names is None else cluster.changed - names - {None}
        self._watched[region] = set()
        self._poll_at.pop(region, None)
        self._watched[region] = self.product.survey(region, names)
        if self._watched[region]:
            self._poll_at[region] = self.now + POLL_SECONDS

    def _run_pin(self, payload, _):
        self.product.pin(payload)

    def _run_removal(self, name, _):
        return self.product.converge(name, self.removed_rows[name])

    def _run_step(self, execution, _):
        return self.executions.call_step(execution)

    def _run_converge(self, name, _):
        return self.product.converge(name)

    def _run_resync(self, *_):
        self.alarms = self.product.resync()
