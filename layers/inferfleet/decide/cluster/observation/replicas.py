"""One revision's pods, counted in replicas, and judged by the cluster's own clock."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from inferfleet.decide.cluster.objects.desired import Objects, labels_of
from inferfleet.decide.cluster.objects.workloads import workloads
from inferfleet.decide.cluster.observation.diagnosis import condition, is_ready, pod_failure, restarts, weights_origin
from inferfleet.decide.render.weights_pod import RUNTIME_PREFIX
from inferfleet.model.api.settings import Timings
from inferfleet.model.base import Json
from inferfleet.model.failure import NO_ROOM, Action, Code, Failure, failure
from inferfleet.model.names import CAPACITY, GROUP_INDEX, SERVES
from inferfleet.model.state.assignment import Assignment, Gang, Rendering, RevisionAssignment
from inferfleet.model.state.observation import OngoingFailure, RevisionStatus, SpotStatus

_CRASHES = (Code.CRASH_LOOP, Code.OUT_OF_MEMORY)


@dataclass(frozen=True)
class Clock:
    now: float
    timings: Timings
    surge_wait: float

    def problem(
        self, cause: Failure, earlier: OngoingFailure | None, startup: float, spent: bool = False
    ) -> OngoingFailure:
        since, grace = self.now, self.timings.grace_seconds
        if earlier and earlier.failure.code is cause.code:
            since = earlier.since
            if cause.code is Code.IMAGE_PULL:
                # The kubelet alternates between the cause and a note that it is backing off.
                cause = earlier.failure
        waited = self.now - since
        limits = {Action.WAIT_BRIEFLY: grace, Action.ROLL_BACK: 0}
        final = spent or waited >= limits.get(cause.action, self.surge_wait + startup)
        overdue = waited >= (self.surge_wait if cause.code in NO_ROOM else grace)
        return OngoingFailure(failure=cause, since=since, final=final, overdue=overdue)


def _unschedulable_since(pod: Json) -> float | None:
    scheduled = condition(pod.get("status", {}), "PodScheduled")
    if "deletionTimestamp" in pod["metadata"] or scheduled.get("reason") != "Unschedulable":
        return None
    since = scheduled.get("lastTransitionTime") or pod["metadata"]["creationTimestamp"]
    return datetime.fromisoformat(since).timestamp()


@dataclass(frozen=True)
class _Replica:
    """A pod, or a gang's group of them."""

    pods: list[Json]
    size: int

    @property
    def staying(self) -> bool:
        return not any("deletionTimestamp" in pod["metadata"] for pod in self.pods)

    @property
    def ready(self) -> bool:
        return self.staying and sum(map(is_ready, self.pods)) >= self.size

    @property
    def waiting_since(self) -> float | None:
        """Since when a pod of it has had no node."""
        return min(filter(None, map(_unschedulable_since, self.pods)), default=None)

    @property
    def index(self) -> int:
        return int(labels_of(self.pods[0]).get(GROUP_INDEX, 0))

    def is_stuck(self, gang: Gang, now: float) -> bool:
        """Partly placed, so that it holds GPUs and serves nothing."""
        placed = [pod["metadata"]["creationTimestamp"] for pod in self.pods if pod["spec"].get("nodeName")]
        since = self.waiting_since
        if not placed or since is None or not self.staying:
            return False
        return now - max(since, datetime.fromisoformat(min(placed)).timestamp()) >= gang.timeout_seconds


def _replicas(pods: list[Json], rendering: Rendering) -> dict[str, list[_Replica]]:
    """By capacity label."""
    groups: dict[tuple[str, str], list[Json]] = defaultdict(list)
    for pod in pods:
        labels = labels_of(pod)
        groups[labels.get(CAPACITY, ""), labels.get(GROUP_INDEX) or pod["metadata"]["uid"]].append(pod)
    found = defaultdict(list)
    for (capacity, _), group in groups.items():
        found[capacity].append(_Replica(group, rendering.gang.size if rendering.gang else 1))
    return found


def _give_back(seen: RevisionStatus, replicas: dict[str, list[_Replica]], gang: Gang, now: float) -> RevisionStatus:
    """A set shrinks from its last group. A stuck group before a whole one can only be started again."""
    limits, restart = {}, []
    for capacity, groups in replicas.items():
        stuck = [group for group in groups if group.is_stuck(gang, now)]
        whole = max((group.index + 1 for group in groups if group.staying and group.waiting_since is None), default=0)
        if any(group.index >= whole for group in stuck):
            limits[capacity] = whole
        inner = (pod for group in stuck if group.index < whole for pod in group.pods)
        restart += [(pod["metadata"]["name"], pod["metadata"]["uid"]) for pod in inner if SERVES in labels_of(pod)]
    parked = {"limits": limits, "limited_until": now + gang.timeout_seconds} if limits else {}
    return seen.model_copy(update={"restart": restart, **parked})


def count(
    assignment: Assignment,
    assigned: RevisionAssignment,
    rendering: Rendering,
    objects: Objects,
    pods: list[Json],
    mounts: Mapping[str, str],
    before: RevisionStatus,
    clock: Clock,
) -> RevisionStatus:
    replicas, runs = _replicas(pods, rendering), workloads(assignment.endpoint, assigned, rendering)
    total = sum(map(len, replicas.values()))
    live = [objects[run.ref] for run in runs if run.ref in objects]
    if not live:
        return RevisionStatus(pods=total)
    # A workload's own count leaves out the pods of an earlier one of the same name.
    ready = {
        run.capacity: min(
            sum(one.ready for one in replicas[run.capacity]),
            objects.get(run.ref, {}).get("status", {}).get("readyReplicas", 0),
        )
        for run in runs
    }
    # Cover for spot and groups that were given back make the workloads differ from the assigned on purpose.
    beyond = sum(run.replicas for run in runs) - assigned.replicas
    waiting = [since for one in replicas["spot"] if (since := one.waiting_since) is not None]
    overdue = bool(waiting) and clock.now - min(waiting) >= clock.timings.spot_wait_seconds
    seen = RevisionStatus(
        replicas=max(sum(one["spec"]["replicas"] for one in live) - beyond, 0),
        ready=sum(ready.values()),
        pods=total - min(max(beyond, 0), len(waiting)),
        weights=weights_origin(pods, rendering) if rendering.weights else None,
        spot=SpotStatus(ready=ready["spot"], waiting=len(waiting), overdue=overdue) if rendering.spot else None,
    )
    if clock.now < before.limited_until:
        seen = seen.model_copy(update={"limits": before.limits, "limited_until": before.limited_until})
    elif rendering.gang:
        seen = _give_back(seen, replicas, rendering.gang, clock.now)
    if seen.ready >= seen.replicas:
        return seen
    unready = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"] and not is_ready(pod)]
    if assigned.on_demand + assigned.spot > assigned.replicas:
        # Spot pods that are covered wait as probes.
        probes = [pod for one in replicas["spot"] if one.waiting_since is not None for pod in one.pods]
        unready = [pod for pod in unready if pod not in probes]
    earlier = before.problem if seen.ready <= before.ready and seen.replicas == before.replicas else None
    cause = pod_failure(live, unready, mounts, rendering)
    if earlier and earlier.failure.code is Code.GANG_INCOMPLETE and (assigned.limits or cause.code in NO_ROOM):
        cause = earlier.failure
    elif rendering.gang and earlier and earlier.failure.code in _CRASHES and cause.code in (Code.NOT_READY, *NO_ROOM):
        # A crash re-creates the whole group, so its restarts are never counted and only the deadline ends it.
        cause = earlier.failure
    elif seen.limits:
        cause = failure(
            Code.GANG_INCOMPLETE, f"a group could not be placed whole and gave its GPUs back; {cause.message}"
        )
    spent = cause.code in _CRASHES and restarts(unready) >= assignment.max_restarts
    return seen.model_copy(update={"problem": clock.problem(cause, earlier, rendering.startup_seconds, spent)})


def needs_upkeep(seen: RevisionStatus) -> bool:
    """What `reconcile` can mend though the assignment is applied: a stuck group, or a deleted weight runtime."""
    return bool(seen.restart or (seen.problem and RUNTIME_PREFIX in seen.problem.failure.message))
