"""The promises of the design, as invariants over what a user can see.

Those in `AFTER_EACH_TASK` hold at every moment. Those in `ONCE_CAUGHT_UP` hold whenever the product has had two rounds
of sweeps and resyncs since the last write or fault, and has nothing left to do.
"""

from tests.simulation import intent
from tests.simulation.audit import Overwrite
from tests.simulation.cluster import CLOSED, WORKLOADS, Loss, Write, path_of, templates_of
from tests.simulation.endpoint import region_of
from tests.simulation.jobs import CHECK
from tests.simulation.kubernetes import INSTALLATION, INSTANCE, label
from tests.simulation.proofs import ACTIVE_PHASES
from tests.simulation.world import DRAIN_SECONDS, IDLE_SWEEP_SECONDS, Event

SURGE_WAIT_SECONDS, STARTUP_SECONDS = 30, 120
# Each deadline is noticed by a sweep, and a wait may be for room, then for a start, and then for a hold.
LONGEST_SILENT_WAIT = SURGE_WAIT_SECONDS + STARTUP_SECONDS + 3 * IDLE_SWEEP_SECONDS
# Weights are whole thousandths.
ROUNDING = 0.2


def removals(audit):
    """The ready replicas that the product took away, unless their revision had been withheld from callers all along."""
    for region, leader, cause in audit.recent(Loss):
        past = audit.pasts[leader.endpoint]
        if cause in ("scaled down", "deleted") and leader.revision in past.regions[region].reached:
            yield leader, past, past.regions[region], audit.world.clusters[region]


def _is_replaced(audit, name, left):
    """A sibling has the cluster's replicas, or after an evacuation the other regions have them beside their own."""
    past, world = audit.pasts[name], audit.world

    def floor(id):
        return min(past.regions[id].level, past.fewest_replicas(id))

    def have(id):
        return len(world.clusters[id].serving(name)) + len(past.regions[id].harmed)

    others = [id for id in world.clusters if id != left and past.regions[id].images]
    if any(region_of(id) == region_of(left) and have(id) >= floor(left) for id in others):
        return True
    spare = (max(have(id) - floor(id), 0) for id in others if region_of(id) != region_of(left))
    return left in world.evacuated and sum(spare) >= floor(left)


def _may_leave(audit, name, region):
    """A placed endpoint may leave a region once enough others serve, as far as the product can know."""
    past, clusters = audit.pasts[name], audit.world.clusters
    others = {
        region_of(other)
        for other, cluster in clusters.items()
        if other != region and past.regions[other].images
        if cluster.serving(name) or past.regions[other].harmed or not past.fewest_replicas(other)
    } | {region_of(id) for id in audit.world.evacuated - {region}}
    placements = (item["placement"] for item in past.items if item and "placement" in item)
    return any(len(others) >= one.get("regions", 1) for one in placements) or _is_replaced(audit, name, region)


def items_stay_the_users(audit):
    """Promise 1: we write only status and the flip to `running`, remove only a deleted row, and create none."""
    for written, before, after in audit.recent(Overwrite):
        assert before is not None, "a row was created"
        if after is None:
            assert written.get("desired_state") == "deleted", "a row was removed that is not deleted"
        else:
            assert intent.users_fields(after) == intent.users_fields(written), "a user's field was overwritten"
            assert after.get("desired_state") in (before.get("desired_state"), "running")


def the_newest_item_wins(audit):
    """Promise 1: whatever became of the events, status describes the last write, and no unwanted region runs pods."""
    for endpoint, past, region, _ in audit.sites():
        if endpoint.item and endpoint.item.get("desired_state") != "deleted":
            assert endpoint.status.get("request_id") == endpoint.item["request_id"], f"{endpoint.name} is behind"
        unwanted = all(item and not intent.allows(item, region) for item in past.items)
        # A placed endpoint stays in a region until another can replace it.
        if unwanted and not any("placement" in item for item in past.items) and not audit.frozen(endpoint):
            assert not any(past.regions[region].replicas.values()), f"{endpoint.name} still runs in {region}"


def nothing_starts_unasked(audit):
    """Promise 1: an endpoint gets its first replicas in a cluster only if an item that may be in force wants them."""
    for endpoint, past, region, _ in audit.sites():
        here = past.regions[region]
        if here.replicas is not here.replicas_before and any(here.replicas.values()):
            asked = any(intent.serves(item) and intent.allows(item, region) for item in past.items)
            assert asked or any(here.replicas_before.values()), f"{endpoint.name} was started in {region}"


def status_is_true(audit):
    """Promise 2: `running` means that the assigned revision is ready, and HEALTHY that it is the item's."""
    for endpoint, past, region, cluster in audit.sites():
        status = endpoint.status_in(region)
        if status.get("state") != "running":
            continue
        ready = [pod for pod in cluster.serving(endpoint.name) if pod.revision == status.get("revision")]
        claimed = max(status["replicas_ready"], status["replicas_desired"])
        # A held canary that found no spare GPU has taken the place of replicas.
        displaced = past.regions[region].crowded * max((status.get("canary") or {}).get("replicas_ready", 0), 1)
        assert len(ready) >= claimed - displaced, f"{endpoint.name}: {status}, but {len(ready)}"
        leaving = "placement" in endpoint.item
        if endpoint.state == "HEALTHY" and not leaving and not past.proofs.promoted:
            assert {pod.image for pod in ready} <= {endpoint.item["spec"]["image"]}, f"{endpoint.name} is not HEALTHY"


def a_region_runs_in_the_cluster_that_status_names(audit):
    """Promise 2: once a region is `running`, no other cluster there has replicas."""
    for endpoint, past, region, _ in audit.sites():
        status = endpoint.regions.get(region_of(region), {})
        if status.get("state") == "running" and status["cluster"] != region and not audit.frozen(endpoint):
            assert not any(past.regions[region].replicas.values()), f"{endpoint.name} is also in {region}: {status}"


def an_evacuation_ends_or_is_named(audit):
    """Promise 12: an endpoint that stays in an evacuated cluster is on its way out, or says why not."""
    for endpoint, past, region, _ in audit.sites():
        ordered = audit.world.cluster_orders.get(region) == "evacuate" and not audit.lost_at
        if ordered and endpoint.state == "HEALTHY" and any(past.regions[region].replicas.values()):
            assert "it cannot leave: " in endpoint.status["message"], endpoint.status


def a_dark_region_is_an_error(audit):
    """Promise 2: three missed heartbeats give `error`."""
    for region, cluster in audit.world.clusters.items():
        if not cluster.up and audit.world.now - max(cluster.down_at, audit.lost_at) > 3 * IDLE_SWEEP_SECONDS:
            for endpoint in audit.world.endpoints.values():
                if audit.world.now - audit.pasts[endpoint.name].written_at > 3 * IDLE_SWEEP_SECONDS:
                    state = endpoint.status_in(region).get("state")
                    assert state != "running", f"{endpoint.name} is said to run in {region}, which is dark"


def darkness_rolls_nothing_back(audit):
    """Promise 2: what cannot be observed is never a reason to fail a revision."""
    for _, kind, detail in audit.recent(Event):
        if kind == "Endpoint State Changed" and detail["state"] == "DEPLOY_FAILED":
            assert (detail.get("failure") or {}).get("code") != "CLUSTER_UNREACHABLE", detail


def no_pod_is_restarted(audit):
    """Promise 3: a workload's pod template never changes."""
    for _, kind, before, after in audit.recent(Write):
        if kind in WORKLOADS and before and after:
            assert templates_of(before) == templates_of(after), f"{after['metadata']['name']} was restarted"


def serving_survives(audit):
    """Promise 3: we take a ready replica away only while enough others serve."""
    for leader, past, here, cluster in removals(audit):
        name, floor = leader.endpoint, min(here.level, past.fewest_replicas(cluster.id))
        if floor <= 0 or _may_leave(audit, name, cluster.id):
            continue
        # A failing canary is cut at once, even if stable is short.
        if leader.revision in past.failed:
            floor -= sum(1 for one, *_ in removals(audit) if one.revision == leader.revision)
        # A LeaderWorkerSet shrinks from its last group, so a sick group before that one stays in its place.
        groups = {pod.group[0] for pod in cluster.pods if pod.workload == leader.workload and pod.index is not None}
        sick = sum(not group.serves and group.phase != "terminating" for group in groups)
        # With no spare GPU one replica is freed, and the last one only if the item allows downtime.
        last = 0 if leader.revision in past.failed or (here.crowded and past.allows_downtime) else 1
        # A lower count that was asked for takes the last group too, though the one that stays is sick.
        last = 0 if sick and past.may_scale_down(cluster.id) else last
        # The decision may have been made before a fault took a replica.
        left = len(cluster.serving(name)) + len(here.harmed)
        assert left >= max(floor - sick - here.crowded, last), f"{name} is down to {left} in {cluster.id}"


def a_settled_endpoint_is_left_alone(audit):
    """Promises 3 and 7: no lost table, failed Lambda or other endpoint's trouble starts or stops one of its pods."""
    for name, past in audit.pasts.items():
        for region, here in past.regions.items() if past.undisturbed else ():
            # That there is no spare GPU is lost with the table, so a replica that was freed is asked for again.
            asks_again = here.crowded and audit.lost_at
            assert asks_again or here.replicas == here.replicas_before, (
                f"{name} in {region}: {here.replicas_before} {here.replicas}"
            )


def evictions_leave_a_replica_serving(audit):
    """Promise 3: a drain takes an endpoint's last ready replica only after waiting for another."""
    world = audit.world
    for region, leader, cause in audit.recent(Loss):
        cluster, past = world.clusters[region], audit.pasts[leader.endpoint]
        # Budgets follow the item with a delay, and each namespace has its own.
        current = world.rounds_since_disturbed >= 2 and cluster.up and past.fewest_replicas(region)
        namespaces = {pod.namespace for pod in cluster.pods_of(leader.endpoint)}
        if cause == "evicted" and current and len(namespaces) == 1 and not cluster.serving(leader.endpoint):
            waited = world.now - min(pod.node.cordoned_at or world.now for pod in leader.group)
            assert waited >= SURGE_WAIT_SECONDS, f"the last replica of {leader.endpoint} in {region} was evicted"


def traffic_moves_only_to_ready_capacity(audit):
    """Promise 4: grow, then shift."""
    for endpoint, past, region, cluster in audit.sites():
        here = past.regions[region]
        if here.shares is here.shares_before or not any(here.shares_before.values()):
            continue
        ready = [pod.revision for pod in cluster.serving(endpoint.name)]
        wanted = min(past.fewest_replicas(region), here.level) - here.crowded
        for revision, share in here.shares.items():
            if wanted <= 0 or share <= here.shares_before.get(revision, 0) + ROUNDING:
                continue
            givers = [one for one, before in here.shares_before.items() if before > here.shares.get(one, 0)]
            # Traffic also leaves a failing canary, and a revision whose pods cannot take it, whatever is left.
            if all(one in ready and one not in past.failed for one in givers) and not here.harmed:
                count = ready.count(revision)
                assert share <= 100 * count / wanted + ROUNDING, f"{endpoint.name} in {region}: {share}% to {count}"


def traffic_drains_before_pods_go(audit):
    """Promise 4: drain, then shrink."""
    for leader, past, here, cluster in removals(audit):
        name, region = leader.endpoint, cluster.id
        # The product may not yet know of a pod that has only just become ready, or sick.
        known = here.level > 0 and not here.harmed
        if past.fewest_replicas(region) and known and not (here.may_be_freed or _may_leave(audit, name, region)):
            last = not any(pod.revision == leader.revision for pod in cluster.serving(name))
            if last and leader.revision not in past.failed:
                since = audit.world.now - here.routed_at.get(leader.revision, 0)
                assert since >= DRAIN_SECONDS, f"{name} in {region}: a revision's last pod went {since} s after traffic"


def no_traffic_stays_with_no_pod(audit):
    """Promise 4: a revision with no ready pod keeps no traffic that another revision in the route could take."""
    for endpoint, past, region, cluster in audit.sites():
        ready = {pod.revision for pod in cluster.serving(endpoint.name)}
        routed = {revision for revision, share in past.regions[region].shares.items() if share}
        if routed & ready - past.failed and not cluster.balancer.stalled:
            assert routed <= ready or audit.frozen(endpoint), f"{endpoint.name} in {region} sends traffic to no pod"


def we_touch_only_what_is_ours(audit):
    """Promise 5: each object that we write has our labels, and had the same ones before."""
    for _, kind, before, after in audit.recent(Write):
        name = (after or before)["metadata"]["name"]
        if kind == "ConfigMap" and name.startswith(("inferfleet-weights-", "inferfleet-checks-")) and before is None:
            continue
        # A Job of `inferfleet check` belongs to no endpoint, and Kubernetes deletes it.
        if kind == "Job" and before is None and after["metadata"]["labels"].keys() == {CHECK}:
            continue
        owners = {(label(live, INSTALLATION), label(live, INSTANCE)) for live in (before, after) if live}
        assert owners in [{("test", endpoint)} for endpoint in audit.world.endpoints], f"{kind} {name} of {owners}"


def a_path_has_one_owner(audit):
    """Promises 5 and 7: an endpoint's route never takes requests that another's was getting."""
    for region, kind, before, after in audit.recent(Write):
        if kind == "HTTPRoute" and after and (before is None or _path(before) != _path(after)):
            name, path = label(after, INSTANCE), _path(after)
            for other, endpoint in audit.world.endpoints.items():
                wanted = {item and item.get("ingress_path") for item in audit.pasts[other].items}
                for held in map(_path, endpoint.objects(region, "HTTPRoute") if other != name else ()):
                    overlaps = f"{path}/".startswith(f"{held}/") or held.startswith(f"{path}/")
                    assert not (overlaps and wanted == {held} and intent.serves(endpoint.item)), f"{name} took {held}"


def _path(route):
    return path_of(route).removesuffix(CLOSED)


def faults_stay_local(audit):
    """Promise 7: no item and no cluster makes an invocation fail, since others share it."""
    if errors := audit.world.errors:
        raise AssertionError(f"an invocation met an error: {errors[0]!r}") from errors[0]


def no_endpoint_is_stuck(audit):
    """Promises 7 and 12: with no race left to lose, a resync converges every endpoint."""
    assert not audit.world.alarms.get("failed")


def quiet_costs_nothing(world):
    """Promise 8: a round in which nothing changes writes nothing about any endpoint."""
    written, activity = len(world.dynamodb.written), world.activity
    world.run(IDLE_SWEEP_SECONDS)
    assert world.activity == activity, "a pod, an object or an item changed"
    keys = [key for key in world.dynamodb.written[written:] if any(name in "".join(key) for name in world.endpoints)]
    assert not keys, keys


def no_revision_takes_traffic_unproven(audit):
    """Promise 10: a revision has no more traffic than its checks and approvals have earned it."""
    for endpoint, past, region, cluster in audit.sites():
        here = past.regions[region]
        for revision, image in here.images.items():
            earned = past.proofs.by_revision[revision].earned(
                region_of(region), "" if revision in here.uncompared else image
            )
            if earned == 100 or not any(pod.revision == revision for pod in cluster.serving(endpoint.name)):
                continue
            others = sum(here.replicas.values()) - here.replicas[revision]
            share = here.share_of(revision)
            # While stable has no ready pod, the canary's take its traffic, until the product has seen it return.
            standing_in = bool(others and (revision in here.alone_at or here.harmed))
            # A stable revision that cannot start, or be placed whole, may have a workload with no replicas.
            standing_in |= revision in here.alone_at and len(here.replicas) > 1
            # If it is superseded meanwhile, it stands in until its successor is ready.
            standing_in |= revision in here.alone_at and image != (past.written or {}).get("spec", {}).get("image")
            assert share <= earned + ROUNDING or standing_in or here.may_be_freed, (
                f"{image} of {endpoint.name} has {share}% in {region}, and has earned {earned}%"
            )


def no_request_reaches_an_unchecked_revision(audit):
    """Promise 10: in each cluster, a revision's answers are checked before the first caller can reach it."""
    for endpoint, past, region, cluster in audit.sites():
        here = past.regions[region]
        for pod in cluster.reached(endpoint.name) if here.images.keys() - here.checked else ():
            proof = past.proofs.by_revision.get(pod.revision)
            # Going back to the revision that served before needs no checks.
            if (
                proof
                and pod.revision != past.proofs.previous
                and proof.needs_checks(compared=pod.revision not in here.uncompared)
            ):
                # A region that moves to another cluster keeps what it has passed.
                checked = (one.checked for id, one in past.regions.items() if region_of(id) == region_of(region))
                assert pod.revision in set().union(*checked), (
                    f"{pod.image} of {endpoint.name} serves unchecked in {region}"
                )


def a_failed_revision_is_never_good(audit):
    """Promise 10: `status.revision` is no revision that the history calls failed or rolled back."""
    for endpoint in audit.world.endpoints.values():
        past = audit.pasts[endpoint.name]
        if endpoint.status.get("revision") in past.failed and endpoint.phase not in ACTIVE_PHASES:
            outcomes = {entry["revision"]: entry["outcome"] for entry in endpoint.history}
            outcome = outcomes.get(endpoint.status["revision"])
            assert outcome not in ("failed", "rolled_back") or past.proofs.first, f"{endpoint.name}: {outcomes}"


def stopping_always_works(audit):
    """Promise 11: `stopped` and `deleted` free every GPU in each cluster that can be reached."""
    for endpoint, past, region, _ in audit.sites():
        # A row that went missing asks for nothing, and so does one that was deleted before the table was lost.
        missing = endpoint.item is None and (past.table_lost_since_write or endpoint.row_was_lost)
        if not intent.serves(past.written) and not missing:
            assert not any(past.regions[region].replicas.values()), f"{endpoint.name} still runs in {region}"


def the_brakes_always_work(audit):
    """Promise 11: every command is answered, and `abort` and `pause` hold the rollout that they name."""
    for endpoint in audit.world.endpoints.values():
        past, rollout = audit.pasts[endpoint.name], endpoint.rollout
        command = past.new_command
        if command is None or past.table_lost_since_write or not intent.serves(endpoint.item) or audit.frozen(endpoint):
            continue
        answer = endpoint.status.get("command") or {}
        assert answer.get("id") == command["id"], f"{command} to {endpoint.name} has no answer"
        if rollout.get("revision") == command["revision"] and rollout["phase"] in ACTIVE_PHASES:
            assert command["action"] != "abort" or not answer["accepted"] or past.proofs.promoted, f"{rollout} goes on"
            assert command["action"] != "pause" or not answer["accepted"] or rollout["phase"] == "paused", rollout
        if command["action"] in ("abort", "pause") and past.command_was_timely:
            assert answer["accepted"], answer


def a_pause_lasts_until_the_next_command(audit):
    """Promise 11: no stop, edit of the steps or lost table lets a paused revision go on."""
    for endpoint in audit.world.endpoints.values():
        paused, rollout = audit.pasts[endpoint.name].paused, endpoint.rollout
        if paused and rollout.get("revision") == paused and not audit.frozen(endpoint):
            assert rollout["phase"] not in ("progressing", "baking", "awaiting_approval"), rollout


def every_wait_ends_or_is_named(audit):
    """Promise 12: an endpoint that is updating changes within its deadlines, or says what it waits for."""
    world = audit.world
    for endpoint in world.endpoints.values():
        past, rollout = audit.pasts[endpoint.name], endpoint.rollout
        asked = [dict(here.replicas) | {"shares": here.shares} for here in past.regions.values()]
        progress = (rollout.get("revision"), rollout.get("step"), rollout.get("phase"), asked)
        if progress != past.progress:
            past.progress, past.progress_at = progress, world.now
        named = any(region.get("error") for region in endpoint.regions.values())
        if endpoint.phase in ("paused", "awaiting_approval"):
            assert rollout["message"]
        elif endpoint.phase in ("progressing", "baking", "rolling_back") or endpoint.state == "UPDATING":
            waited = world.now - past.progress_at
            assert named or waited <= LONGEST_SILENT_WAIT or audit.recovering, f"{endpoint.status} for {waited} s"


AFTER_EACH_TASK = [
    faults_stay_local,
    items_stay_the_users,
    nothing_starts_unasked,
    darkness_rolls_nothing_back,
    no_pod_is_restarted,
    serving_survives,
    a_settled_endpoint_is_left_alone,
    evictions_leave_a_replica_serving,
    traffic_moves_only_to_ready_capacity,
    traffic_drains_before_pods_go,
    we_touch_only_what_is_ours,
    a_path_has_one_owner,
    no_revision_takes_traffic_unproven,
    no_request_reaches_an_unchecked_revision,
]
ONCE_CAUGHT_UP = [
    no_endpoint_is_stuck,
    the_newest_item_wins,
    status_is_true,
    a_region_runs_in_the_cluster_that_status_names,
    an_evacuation_ends_or_is_named,
    a_dark_region_is_an_error,
    no_traffic_stays_with_no_pod,
    a_failed_revision_is_never_good,
    stopping_always_works,
    the_brakes_always_work,
    a_pause_lasts_until_the_next_command,
    every_wait_ends_or_is_named,
]
