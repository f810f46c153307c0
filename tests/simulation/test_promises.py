"""Generated histories of writes, commands and faults over several endpoints, in which no promise may break.

`INFERFLEET_HISTORIES` sets how many there are. With `INFERFLEET_SEED` they differ from the usual ones. With either, a
history that fails is shrunk, which takes minutes. `--hypothesis-show-statistics` shows how deep the histories go.
"""

import os
import sys

import pytest
from hypothesis import HealthCheck, Phase, event, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.simulation import intent, promises, router_promises
from tests.simulation.audit import Audit
from tests.simulation.endpoint import STATUS_FIELDS, region_of
from tests.simulation.kubernetes import INSTALLATION, INSTANCE
from tests.simulation.moves import (
    CLUSTER_FAULTS,
    COMMANDS,
    CONTROL_FAULTS,
    EDITS,
    OPENINGS,
    apply_edit,
    base_item,
    heal,
    step,
)
from tests.simulation.proofs import ACTIVE_PHASES
from tests.simulation.stories import OWN_REQUEST
from tests.simulation.world import AP, EU, US, World

HISTORIES, SEED = os.environ.get("INFERFLEET_HISTORIES"), os.environ.get("INFERFLEET_SEED")
QUICK_HISTORIES, MOVES, INVENTORY_SECONDS = 50, 12, 300
LAST = "repo/good:last"
NAMES = ["chat", "embed", "rerank"]

# Most moves go to the first endpoint, so that its history is deep. The others compete with it for paths and GPUs.
names = st.sampled_from(NAMES[:1] * 6 + NAMES[1:2] * 2 + NAMES[2:])
edits = st.sampled_from([path for path, edit in EDITS.items() for _ in range(edit.weight)]).flatmap(
    lambda path: st.tuples(st.just(path), st.sampled_from(EDITS[path].values))
)
# After each move the world runs for some tasks, or for some seconds.
pauses = st.sampled_from(["130 s", "0 tasks", "3 tasks", "12 tasks", "20 s", "130 s", "130 s"])
numbers = st.integers(0, 11)
TABLE_FAULTS = ["lose", "back up", "restore", "lose", "restore", "delete a row", "lose a row"]
FIRST_SPECS = [
    {},
    {"replicas": 2},
    {"replicas": 2, "gang": {"size": 2, "timeout_seconds": 120}},
    {"replicas": 2, "capacity_type": "mixed"},
    {"model_source": "org/model"},
    *({"autoscaling": autoscaling} for autoscaling in EDITS["spec.autoscaling"].values[1:]),
]
FIRST_PLACES = [
    *(("target_regions", regions) for regions in ([US], [US, EU], [AP, US], [EU], [EU, US, AP])),
    ("placement", {"regions": 1}),
]


class Fleet(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world, self.items, self.backups, self._handled = None, {}, [], sys.exception()

    @initialize(
        spec=st.sampled_from(FIRST_SPECS),
        place=st.sampled_from(FIRST_PLACES),
        steps=st.sampled_from([[step(50, True)], [step(10), step(50, True)], [step(50)]]),
        spare_gpus=st.sampled_from([6, 6, 0]),
        load_seconds=st.sampled_from([0, 0, 0, 40]),
        checks=st.sampled_from([None, None, None, [OWN_REQUEST]]),
        opening=st.sampled_from([*OPENINGS, *["rolling out"] * 5, "evacuated", "evacuated"]),
        router=st.booleans(),
        sibling=st.booleans(),
    )
    def install(self, spec, place, steps, spare_gpus, load_seconds, checks, opening, router, sibling):
        needed = spec.get("replicas", 1) * spec.get("gang", {}).get("size", 1)
        self.world = world = World(gpus=needed + spare_gpus, spot=spare_gpus // 3, router=router, sibling=sibling)
        for cluster in world.clusters.values():
            cluster.load_seconds, cluster.stop_seconds = load_seconds, load_seconds // 8
            cluster.jobs.seconds = load_seconds // 2
            cluster.demand = dict.fromkeys(NAMES, 2)
            self._add_bystanders(cluster)
        world.queue_length = 1
        self.audit = Audit(
            world,
            promises.AFTER_EACH_TASK + router_promises.AFTER_EACH_TASK,
            promises.ONCE_CAUGHT_UP + router_promises.ONCE_CAUGHT_UP,
        )
        world.run()
        self.items = {name: base_item(gpu_count=0) for name in NAMES}
        self.items["chat"] = apply_edit(apply_edit(base_item(**spec), *place), "rollout.steps", steps)
        self.items["chat"] = apply_edit(self.items["chat"], "rollout.checks", checks)
        self.items["embed"]["ingress_path"] = "/x"
        for name in NAMES[:2]:
            world.endpoint(name).put(self.items[name])
        self._pause("130 s")
        self.backups.append(world.state.backup())
        for what, value in OPENINGS[opening]:
            if what in EDITS:
                self._write("chat", (what, value), False)
            elif what == "skip":
                if world.endpoint("chat").rollout:
                    world.endpoint("chat").command("skip", region=value)
            elif what == "command":
                if world.endpoint("chat").rollout:
                    world.endpoint("chat").command(value)
            else:
                self.audit.expect_changes()
                (CLUSTER_FAULTS | CONTROL_FAULTS)[what](world, value)
            self._pause("130 s")

    def _add_bystanders(self, cluster):
        """Another installation has an endpoint of the same name."""
        labels = {INSTANCE: "chat", INSTALLATION: "other", "app.kubernetes.io/managed-by": "inferfleet"}
        for kind in ("Service", "ConfigMap"):
            metadata = {"name": "chat--0123456789", "namespace": "gco-inference", "labels": labels}
            metadata["annotations"] = {"inferfleet.io/generation": "1"}
            cluster.apply(kind, "gco-inference", metadata["name"], {"metadata": metadata}, None)

    def _pause(self, pause):
        count, unit = pause.split()
        if unit == "s":
            self.world.run(int(count))
        for _ in range(int(count) if unit == "tasks" else 0):
            self.world.step()

    def _write(self, name, edit, whole):
        endpoint, item = self.world.endpoint(name), apply_edit(self.items[name], *edit)
        present = endpoint.item or {}
        kept = {} if whole else {field: present[field] for field in STATUS_FIELDS if field in present}
        # A deletion is written once, and the next edit creates the endpoint again.
        self.items[name] = apply_edit(item, "desired_state", None) if edit[1] == "deleted" else item
        if not whole and (command := intent.command(present)):
            item = item | {"rollout": item["rollout"] | {"command": command}}
        endpoint.put(item | kept)

    @rule(name=names, edit=edits, whole=st.booleans(), pause=pauses)
    def write(self, name, edit, whole, pause):
        self._write(name, edit, whole)
        self._pause(pause)

    @rule(name=names, first=edits, second=edits, calls=numbers, pause=pauses)
    def write_twice(self, name, first, second, calls, pause):
        """The second write, and its handler, land in the middle of a handler."""
        self._write(name, first, False)
        self.world.interrupt(calls, lambda: (self._write(name, second, False), self.world.overtake(calls % 4)))
        self._pause(pause)

    @rule(edit=edits, pause=pauses)
    def write_and_take_back(self, edit, pause):
        before = self.items["chat"]
        self.write("chat", edit, False, pause)
        self.items["chat"] = before
        self.write("chat", ("labels", before.get("labels")), False, pause)

    def _commandable(self):
        return [endpoint for endpoint in self.world.endpoints.values() if endpoint.rollout]

    @precondition(lambda self: self._commandable())
    @rule(action=st.sampled_from(COMMANDS), pause=pauses)
    def command(self, action, pause):
        endpoints = self._commandable()
        next((one for one in endpoints if one.phase in ACTIVE_PHASES), endpoints[0]).command(action)
        self._pause(pause)

    @precondition(lambda self: any(one.phase == "awaiting_approval" for one in self._commandable()))
    @rule(pause=pauses)
    def approve(self, pause):
        for endpoint in self._commandable():
            if endpoint.phase == "awaiting_approval":
                endpoint.command("approve")
        self._pause(pause)

    def _blocked_by_darkness(self):
        return [
            (one, region)
            for one in self._commandable()
            for region, cluster in self.world.clusters.items()
            if one.phase in ACTIVE_PHASES and not cluster.up and one.status_in(region)
        ]

    @precondition(lambda self: self._blocked_by_darkness())
    @rule(pause=pauses)
    def skip(self, pause):
        endpoint, region = self._blocked_by_darkness()[0]
        endpoint.command("skip", region=region_of(region))
        self._pause(pause)

    @rule(fault=st.sampled_from(list(CLUSTER_FAULTS)), number=numbers, pause=pauses)
    def disturb_a_cluster(self, fault, number, pause):
        self.audit.expect_changes()
        CLUSTER_FAULTS[fault](self.world, number)
        self._pause(pause)

    @rule(fault=st.sampled_from(list(CONTROL_FAULTS)), number=numbers)
    def disturb_the_control_plane(self, fault, number):
        CONTROL_FAULTS[fault](self.world, number)

    @rule(what=st.sampled_from(TABLE_FAULTS), number=numbers, pause=pauses)
    def disturb_the_tables(self, what, number, pause):
        world, endpoint = self.world, self.world.endpoint(NAMES[number % 2])
        if what == "back up":
            self.backups.append(world.state.backup())
        elif what == "lose":
            world.lose_table()
        elif what == "restore":
            # The orders for clusters are in the table, so a restore may bring an evacuation back.
            if world.evacuated:
                self.audit.expect_changes()
            world.restore_table(self.backups[number % len(self.backups)])
        elif what == "delete a row" and endpoint.item:
            endpoint.delete_row()
        elif endpoint.item and endpoint.name not in world.removed_rows:
            # With an old REMOVE still in the stream, a missing row would rightly count as deleted.
            endpoint.lose_row()
        self._pause(pause)

    @rule(seconds=st.sampled_from([130, 900]))
    def wait(self, seconds):
        self.world.run(seconds)

    def teardown(self):
        # Hypothesis calls this also while a rule's failure is on its way up.
        if self.world is not None and sys.exception() is self._handled:
            self._note_depth()
            self._converge()
            promises.quiet_costs_nothing(self.world)
            self._delete_everything()

    def _note_depth(self):
        for _, kind, detail in self.world.events:
            if detail.get("moving_to") or "evacuated to" in str(detail.get("error")):
                event("moved to a sibling" if detail.get("moving_to") else "evacuated to other regions")
            if kind == "Rollout Changed":
                event(f"a rollout was {detail['phase']}")
                if detail["done"] and detail["wave"]:
                    event("a rollout reached a later wave")
            elif kind == "Rollout Command":
                event(f"{detail['action']} was {'obeyed' if detail['accepted'] else 'turned down'}")
            elif kind in ("Replica Freed", "Revision Adopted", "Autoscaled", "Endpoint Deleted"):
                event(kind)

    def _heal(self):
        world = self.world
        world.calm()
        heal(world)
        for region, cluster in world.clusters.items():
            cluster.load_seconds = cluster.stop_seconds = cluster.jobs.seconds = 0
            cluster.add_nodes(1, gpus=8)
            cluster.add_nodes(1, "spot", gpus=8)
            if region in world.cluster_orders or region in world.evacuated:
                world.order_cluster(region, "uncordon")
        self.audit.expect_changes()
        # The next sweep then counts and prices the new nodes.
        world.skip(INVENTORY_SECONDS)

    def _converge(self):
        """An endpoint that is not simply healthy gets a last good item. Whatever then waits for a person is let go."""
        world, audit = self.world, self.audit
        changed = [
            endpoint
            for name, endpoint in world.endpoints.items()
            if not (audit.pasts[name].undisturbed and endpoint.item and "canary" not in endpoint.item["spec"])
        ]
        self._heal()
        for endpoint in changed:
            item = self.items[endpoint.name]
            regions = item.get("target_regions", [US])
            last = base_item(image=LAST, gpu_count=item["spec"].get("gpu_count", 1))
            last["rollout"] |= {"waves": [regions], "steps": [step(100)]}
            endpoint.put(last | {"target_regions": regions})
        self._run_until(lambda one: (one.state, one.status.get("request_id")) == ("HEALTHY", one.item["request_id"]))
        world.run_until(lambda: world.caught_up and all(map(audit.is_settled, world.endpoints.values())), 1800)
        for endpoint in changed:
            assert endpoint.item["desired_state"] == "running"
            assert sorted(map(region_of, endpoint.ready_by_region())) == sorted(endpoint.item["target_regions"])
            for region in world.clusters:
                wanted = bool(endpoint.status_in(region))
                assert {pod.image for pod in endpoint.pods(region)} == ({LAST} if wanted else set())
                assert {live["metadata"]["namespace"] for live in endpoint.objects(region)} <= {"gco-inference"}
                assert wanted or not endpoint.objects(region)

    def _run_until(self, done):
        endpoints = self.world.endpoints.values()
        waiting = lambda: [one for one in endpoints if one.phase in ("awaiting_approval", "paused")]  # noqa: E731
        for _ in range(30):
            self.world.run(60, lambda: all(map(done, endpoints)))
            if all(map(done, endpoints)):
                return
            for endpoint in waiting():
                endpoint.command("approve" if endpoint.phase == "awaiting_approval" else "resume")
        raise AssertionError(f"it never converges: {[(one.status, one.regions) for one in endpoints if not done(one)]}")

    def _delete_everything(self):
        world = self.world
        for endpoint in world.endpoints.values():
            endpoint.edit(desired_state="deleted")
        world.run_until(lambda: not any(endpoint.item for endpoint in world.endpoints.values()), 600)
        for name, endpoint in world.endpoints.items():
            assert not any(endpoint.pods(region) or endpoint.objects(region) for region in world.clusters)
            assert not world.product.assigned_regions(name)
            assert not world.product.stored_revisions(name)


if SEED:
    seed(int(SEED))(Fleet)


@pytest.mark.timeout(0)
class TestNoHistoryBreaksAPromise(Fleet.TestCase):
    settings = settings(
        max_examples=int(HISTORIES or QUICK_HISTORIES),
        stateful_step_count=MOVES,
        derandomize=SEED is None,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate] + [Phase.shrink] * bool(HISTORIES or SEED),
    )
