"""Everything that a history can do: the edits, the commands and the faults. Each is one entry in a table."""

from typing import NamedTuple

from tests.simulation.cluster import Removal
from tests.simulation.promises import STARTUP_SECONDS, SURGE_WAIT_SECONDS
from tests.simulation.routers import KeyChange
from tests.simulation.stories import (
    AUTO,
    BAD,
    CRASH,
    GARBLED,
    NEW,
    NEWER,
    OLD,
    OWN_CONTAINER,
    OWN_REQUEST,
    REFUSED,
    SLEEPY,
    TO_ZERO,
)
from tests.simulation.world import AP, EU, US

REGIONS = [US, EU, AP]
_PROMPT = {"look_back_seconds": 0, "upscale_delay_seconds": 0, "downscale_delay_seconds": 60, "max_replicas": 3}
_SCHEDULED = {"min_replicas": 0, "schedules": [{"start": "*/10 * * * *", "end": "5-55/10 * * * *", "min_replicas": 2}]}


def step(weight, approve=False):
    return {"weight": weight, "hold_seconds": 0} | ({"approve": True} if approve else {})


def base_item(**spec):
    rollout = {"steps": [step(50)], "bake_seconds": 0, "surge_wait_seconds": SURGE_WAIT_SECONDS}
    spec = {"image": OLD, "startup_timeout_seconds": STARTUP_SECONDS} | spec
    return {"target_regions": [US], "spec": spec, "rollout": rollout}


class Edit(NamedTuple):
    values: list
    """None removes the field."""
    weight: int = 1
    clears: tuple = ()
    """Fields that cannot stand beside this one."""


EDITS = {
    "spec.image": Edit([NEW, NEWER, OLD, NEW, BAD, CRASH, REFUSED, GARBLED], weight=8),
    "spec.replicas": Edit([1, 2, 3, 0], weight=2),
    "spec.region_overrides": Edit(
        [None, {US: {"replicas": 3}}, {EU: {"replicas": 0}}, {EU: {"capacity_type": "spot"}}]
    ),
    "spec.autoscaling": Edit(
        [None, AUTO | _PROMPT, TO_ZERO | _PROMPT, SLEEPY | _PROMPT, _SCHEDULED | _PROMPT], weight=2
    ),
    "spec.capacity_type": Edit([None, "mixed", "spot"]),
    "spec.gang": Edit([None, {"size": 2, "timeout_seconds": 120}]),
    "spec.model_source": Edit([None, "org/model", "org/other"]),
    "spec.weights": Edit([None, {"refresh": "1"}, {"refresh": "2"}, {"mode": "required"}]),
    "spec.canary": Edit(
        [None, {"image": NEW}, {"image": NEWER, "weight": 50}, {"image": BAD}, {"image": GARBLED}], weight=2
    ),
    "spec.rolling_update_percentage": Edit([None, 1]),
    "spec.user_config": Edit([None, {"a": 1}, {"a": 2}]),
    "spec.env": Edit([None, {"KEY": "text"}, {"KEY": b"\xff"}]),
    "spec.model_name": Edit([None, "org/name"]),
    "spec.routing": Edit([None, {"policy": "round_robin"}, {"forward": False}, {"forward_to": [EU]}]),
    "spec.logging": Edit([None, {"access_log": "all"}]),
    "spec.restart": Edit([None, "1", "2", {US: "1"}, {EU: "1"}, {US: "2", EU: "1"}], weight=2),
    "spec.replicsa": Edit([None, 2]),
    "rollout.steps": Edit(
        [[step(50)], [step(50, True)], [step(10), step(50, True)], [step(10, True), step(50)], [step(100)]], weight=3
    ),
    "rollout.checks": Edit([None, [OWN_REQUEST], [OWN_CONTAINER], [OWN_REQUEST, OWN_CONTAINER]], weight=2),
    "rollout.builtin_checks": Edit([None, {"skip": ["all"]}, {"skip": ["sense"]}]),
    "rollout.waves": Edit([None, [[US]], [[EU], [US]]]),
    "rollout.allow_downtime": Edit([None, True]),
    "target_regions": Edit([[US], [EU], [US, EU], [AP, US], REGIONS], weight=2, clears=("placement", "rollout.waves")),
    "placement": Edit(
        [{"regions": 1}, {"regions": 2}, {"allowed_regions": [US]}, {"allowed_regions": [EU, AP]}],
        weight=2,
        clears=("target_regions", "rollout.waves"),
    ),
    "namespace": Edit([None, "team-b", "not-allowed"]),
    "ingress_path": Edit([None, "/x", "/x/v1"]),
    "labels": Edit([None, {"team": "a"}]),
    "desired_state": Edit(["stopped", "running", "deleted", "deploying"], weight=3),
    "created_by": Edit([None, b"\xff"]),
    "billing_id": Edit([None, 10**39]),
}
# A history opens with one of these, which random moves would seldom reach: edits by their path, and the rest by name.
OPENINGS = {
    "serving": [],
    "rolling out": [("spec.image", NEW)],
    "rolled out": [("rollout.steps", [step(100)]), ("spec.image", NEW), ("rollout.steps", [step(50, True)])],
    "paused": [("spec.image", NEW), ("command", "pause")],
    "waiting for a dark region": [("darken a region", 0), ("spec.image", NEW)],
    "past a dark region": [("target_regions", [US, EU]), ("darken a region", 0), ("spec.image", NEW), ("skip", US)],
    "failed": [("spec.image", BAD)],
    "failed its checks": [("spec.image", GARBLED)],
    "with blocked checks": [("block the checks", 0), ("spec.image", NEW)],
    "with checks of its own": [("rollout.checks", [OWN_REQUEST]), ("spec.image", NEW)],
    "held": [("spec.canary", {"image": NEW})],
    "stopped": [("desired_state", "stopped")],
    "refused in mid-rollout": [("spec.image", NEW), ("spec.replicsa", 2)],
    "refused a path": [("ingress_path", "/x/v1")],
    "with a kept count": [("spec.autoscaling", AUTO | _PROMPT), ("spec.autoscaling", None)],
    "unpinned": [("fail the hub", 0), ("spec.model_source", "org/other"), ("heal", 0)],
    "turning the router": [("spec.image", NEW), ("turn the router", 0)],
    "with a lagging router": [("harm the routers", 0), ("spec.image", NEW)],
    "with keys": [("change a key", 0), ("change a key", 1), ("change a key", 1)],
    "evacuated": [("target_regions", [US, EU]), ("evacuate a cluster", 0)],
    "evacuated in the dark": [("target_regions", [US, EU]), ("darken a region", 0), ("evacuate a cluster", 0)],
    "evacuated in mid-rollout": [("target_regions", [US, EU]), ("spec.image", NEW), ("evacuate a cluster", 0)],
    "restarting one region": [("target_regions", [US, EU]), ("spec.restart", {EU: "1"})],
    "behind a stalled balancer": [("target_regions", [EU]), ("spec.image", NEW), ("harm the balancer", 1)],
    "frozen": [("freeze", 0), ("spec.image", NEW)],
    "emptied": [("delete the objects", 0)],
    "emptied in mid-rollout": [("spec.image", NEW), ("delete the objects", 0)],
    "with a sick pod": [("sicken a pod", 0)],
    "rolling out past a crash loop": [("crash a pod", 0), ("spec.image", NEW)],
}
COMMANDS = ["approve", "approve", "approve", "pause", "resume", "promote", "abort", "retry", "rollback"]


def edited(item, path, value):
    name, _, rest = path.partition(".")
    value = edited(item.get(name, {}), rest, value) if rest else value
    return {key: one for key, one in (item | {name: value}).items() if one is not None}


def apply_edit(item, path, value):
    for other in EDITS[path].clears:
        item = edited(item, other, None)
    return edited(item, path, value)


def _one_of(values, number):
    return [values[number % len(values)]] if values else []


def _on_a_pod(harm):
    def fault(world, number):
        pods = [(one, pod) for one in world.clusters.values() for pod in one.pods if pod.phase in ("ready", "loading")]
        # The first endpoint's pods come first, since small numbers are drawn most.
        for cluster, pod in _one_of(sorted(pods, key=lambda pair: pair[1].endpoint), number):
            harm(cluster, pod)

    return fault


def _in_a_cluster(act):
    def fault(world, number):
        rest, index = divmod(number, len(world.clusters))
        act(world, [*world.clusters.values()][index], rest)

    return fault


def _harm_the_balancer(world, number):
    balancer = world.clusters[EU].balancer
    if number % 3:
        balancer.stall()
    else:
        balancer.readable = False
    world.disturb()


def _set_load(world, number):
    world.queue_length = number % 3
    for cluster in world.clusters.values():
        cluster.demand = dict.fromkeys(world.endpoints, number % 3 + 1)
        cluster.routers.called = set(world.endpoints if number % 2 else ())


def _lose_spot(world, cluster, _):
    cluster.remove_nodes([node for node in cluster.nodes if node.capacity_type == "spot"])


def _block_checks(world, number):
    for cluster in world.clusters.values():
        cluster.jobs.obstacle = ["network", "admission"][number % 2]


def _delete_jobs(world, cluster, _):
    for job in [pod.job for pod in cluster.jobs.pods.values()]:
        cluster.remove("Job", job)


def _delete_objects(world, cluster, _):
    """All of one endpoint's at once, as when a cluster is rebuilt."""
    endpoint = world.endpoint("chat")
    for pod in endpoint.pods(cluster.id):
        cluster.kill(pod)
    for live in endpoint.objects(cluster.id):
        cluster.remove(live["kind"], live)
    world.record(Removal(endpoint.name, cluster.id))
    world.disturb()


def _check_pods(world, number):
    """`inferfleet check`, whose caller goes away before the answer."""
    world.product.enter()
    world.product.check(sorted(world.endpoints)[number % len(world.endpoints)], world.new_id())


def _turn_the_router(world, number):
    stacks = [("control", "clusters"), ("control",), ("clusters",)][number % 3]
    present = world.settings if "control" in stacks else world.cluster_settings
    world.set_router(not present.get("router"), stacks)


def _harm_the_routers(world, cluster, number):
    if number % 2:
        cluster.routers.down = True
    else:
        cluster.routers.lag()
    world.disturb()


def _change_a_key(world, number):
    """`inferfleet keys create`, or `revoke` if there is such a key."""
    world.product.enter()
    name = f"key-{number % 2}"
    if world.product.create_key(name, hashed := world.new_id()):
        world.record(KeyChange(name, hashed))
    elif world.product.revoke_key(name):
        world.record(KeyChange(name, None))
    world.disturb()


def heal(world, _=0):
    world.hub_failure = None
    if world.cluster_settings != world.settings:
        world.set_router(world.settings.get("router", False))
    for region, cluster in world.clusters.items():
        world.set_reachable(region, True)
        cluster.heal()


# Each fault takes the world and a small number, which chooses its pod, region or size.
# These may rightly make the product start or stop pods.
CLUSTER_FAULTS = {
    "sicken a pod": _on_a_pod(lambda cluster, pod: cluster.sicken(pod)),
    "crash a pod": _on_a_pod(lambda cluster, pod: cluster.crash(pod)),
    "kill a pod": _on_a_pod(lambda cluster, pod: cluster.kill(pod)),
    "drain a node": _on_a_pod(lambda cluster, pod: cluster.drain(pod.node)),
    "lose spot": _in_a_cluster(_lose_spot),
    "darken a region": _in_a_cluster(lambda world, cluster, _: world.set_reachable(cluster.id, False)),
    "order a cluster": _in_a_cluster(
        lambda world, cluster, number: world.order_cluster(cluster.id, ["drain", "cordon", "uncordon"][number % 3])
    ),
    "evacuate a cluster": _in_a_cluster(lambda world, cluster, _: world.order_cluster(cluster.id, "evacuate")),
    "harm the balancer": _harm_the_balancer,
    "block the checks": _block_checks,
    "delete the Jobs": _in_a_cluster(_delete_jobs),
    "delete the objects": _in_a_cluster(_delete_objects),
    "change the load": _set_load,
    "stop the executions": lambda world, _: world.executions.end_all("ABORTED"),
    "turn the router": _turn_the_router,
    "freeze": lambda world, number: world.freeze([86400, 200][number % 2]),
    "harm the routers": _in_a_cluster(_harm_the_routers),
    "heal": heal,
}
# These must change nothing about an endpoint that is settled.
CONTROL_FAULTS = {
    "lose events": lambda world, number: world.lose_events(number + 1),
    "check the pods": _check_pods,
    "change a key": _change_a_key,
    "repeat events": lambda world, _: world.repeat_events(),
    "kill a handler": lambda world, number: world.interrupt(3 * number, world.kill),
    "race a handler": lambda world, number: world.interrupt(3 * number, world.overtake),
    "shuffle the tasks": lambda world, number: world.shuffle(number),
    "kill the executions": lambda world, _: world.executions.end_all(),
    "fail the hub": lambda world, number: setattr(
        world, "hub_failure", ["WEIGHTS_TIMEOUT", "WEIGHTS_GATED"][number % 2]
    ),
    "move the source": lambda world, number: setattr(world, "hub_commit", f"{number:x}" * 40),
}
