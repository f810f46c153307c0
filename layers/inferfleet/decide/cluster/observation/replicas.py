"""One revision's pods, counted in replicas, and judged by the cluster's own clock."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from inferfleet.decide.cluster.live import Live, is_ready, is_terminating, labels_of
from inferfleet.decide.cluster.objects.workloads import workloads
from inferfleet.decide.cluster.observation import groups
from inferfleet.decide.cluster.observation.diagnosis import (
    CRASHES,
    Cause,
    disk_evictions,
    has_crashed,
    lacks_runtime,
    pod_cause,
    restarts,
    weights_origin,
)
from inferfleet.model.api.settings import Timings
from inferfleet.model.base import Json
from inferfleet.model.failure import NO_ROOM, Action, Code, failure
from inferfleet.model.names import REVISION
from inferfleet.model.state.assignment import RevisionAssignment, Work
from inferfleet.model.state.observation import OngoingFailure, RevisionStatus, SpotStatus


@dataclass(frozen=True)
class Clock:
    now: float
    timings: Timings
    surge_wait: float

    def problem(
        self, cause: Cause, earlier: OngoingFailure | None, startup: float, *, out_of_restarts: bool = False
    ) -> OngoingFailure:
        found, since, grace = failure(cause.code, cause.message), self.now, self.timings.grace_seconds
        if earlier and earlier.failure.code is cause.code:
            since = earlier.since
            if cause.code is Code.IMAGE_PULL:
                # The kubelet alternates between the cause and a note that it is backing off.
                found = earlier.failure
        waited = self.now - since
        limits = {Action.WAIT_BRIEFLY: grace, Action.ROLL_BACK: 0, Action.RETRY: math.inf}
        return OngoingFailure(
            failure=found,
            since=since,
            final=out_of_restarts or waited >= limits.get(found.action, self.surge_wait + startup),
            overdue=waited >= (self.surge_wait if cause.contended else grace),
            contended=cause.contended,
        )


def revision_status(
    work: Work,
    assigned: RevisionAssignment,
    live: Live,
    pods: list[Json],
    mounts: Mapping[str, str],
    before: RevisionStatus,
    clock: Clock,
    *,
    room_wanted: bool = False,
) -> RevisionStatus:
    """`room_wanted` says that another revision's pods wait for what this one's vacancies may hold."""
    rendering, max_restarts = work.renderings[assigned.revision], work.assignment.max_restarts
    runs = workloads(work.assignment.endpoint, assigned, rendering)
    every = groups.replicas_of(pods, rendering.pods_per_replica)
    objects = live.objects
    present = [objects[run.ref] for run in runs if run.ref in objects]
    if not present:
        return RevisionStatus(pods=len(every))
    vacant = groups.vacancies(every, runs)
    replicas = [one for one in every if one not in vacant]
    in_the_way = [one for one in vacant if room_wanted and one.placed]
    # A workload's own count leaves out the pods of an earlier one of the same name.
    ready = {
        run.capacity: min(
            sum(one.ready for one in replicas if one.capacity == run.capacity),
            objects.get(run.ref, {}).get("status", {}).get("readyReplicas", 0),
        )
        for run in runs
    }
    # Standbys, vacancies, cover for spot and groups that were given back make the workloads differ on purpose.
    beyond = sum(run.replicas for run in runs) - assigned.replicas
    wanted = max(sum(one["spec"]["replicas"] for one in present) - beyond, 0)
    # Until a standby or cover has been applied that count is off, which must not restart a problem's clock.
    wanted = assigned.replicas if before.problem and before.replicas == assigned.replicas else wanted
    cover = max(beyond - assigned.standby - sum(run.vacancies for run in runs), 0)
    waiting = {one: since for one in replicas if one.capacity == "spot" and (since := one.waiting_since)}

    def without_standby(count: int) -> int:
        return count - min(assigned.standby, max(count - wanted, 0))

    spot = SpotStatus(
        ready=without_standby(ready.get("spot", 0)),
        waiting=len(waiting),
        overdue=any(clock.now - since >= clock.timings.spot_wait_seconds for since in waiting.values()),
    )
    status = RevisionStatus(
        replicas=wanted,
        ready=without_standby(sum(ready.values())),
        pods=without_standby(len(replicas) - min(cover, len(waiting))) + len(in_the_way),
        weights=weights_origin(pods, rendering) if rendering.weights else None,
        spot=spot if rendering.spot else None,
    )
    if gang := rendering.gang:
        limits, until, stuck = before.limits, before.limited_until, list[groups.Replica]()
        if clock.now >= until:
            limits, stuck = groups.give_back(replicas, gang, clock.now)
            until = clock.now + gang.timeout_seconds if limits else 0
        status = status.but(
            ready_groups=groups.ready_groups(every, runs),
            limits=limits,
            limited_until=until,
            restart=[one.leader for one in (*stuck, *in_the_way) if one.staying and one.leader],
        )
    if status.ready >= status.replicas:
        return status

    # Spot pods that are covered wait as probes, and are no problem.
    counted = [one for one in replicas if not (cover and one in waiting)]
    if assigned.standby and sum(one.staying for one in counted) >= wanted:
        # The standby is the replica that has got least far, or the one that the workload could not create.
        counted = sorted(counted, key=lambda one: (not one.staying, not one.ready, not one.placed))[:wanted]
        present = []
    judged = [pod for one in counted for pod in one.pods]
    # A gang's crash shows only in pods that are already being replaced.
    unready = [pod for pod in judged if not is_ready(pod) and (not is_terminating(pod) or (gang and has_crashed(pod)))]
    earlier = before.problem if status.ready <= before.ready and status.replicas == before.replicas else None
    cause = pod_cause(present, unready, mounts, rendering)
    crashed, crashes = [], restarts(unready)
    if gang:
        crashed = groups.crashed_groups(replicas, before.crashed, max_restarts)
        crashes = max((one.recreations for one in crashed), default=0)
        cause = _gang_cause(cause, before.problem if crashed else earlier, assigned, status)
    own = (pod for pod in live.pods if labels_of(pod).get(REVISION) == assigned.revision)
    # The pod that replaces an evicted one is merely loading, until it is evicted too.
    if cause.code is Code.NOT_READY and (evictions := disk_evictions(own, clock.now - rendering.startup_seconds)):
        cause, crashes = min(evictions), len(evictions) - 1
    spent = cause.code in CRASHES and crashes >= max_restarts
    return status.but(
        problem=clock.problem(cause, earlier, rendering.startup_seconds, out_of_restarts=spent),
        crashed=crashed,
        runtime_missing=lacks_runtime(unready, mounts, rendering),
    )


def _gang_cause(
    cause: Cause, earlier: OngoingFailure | None, assigned: RevisionAssignment, status: RevisionStatus
) -> Cause:
    """A group that was given back or re-created no longer shows why, so the earlier cause stands."""
    if earlier:
        code = earlier.failure.code
        given_back = code is Code.GANG_INCOMPLETE and (assigned.limits or cause.code in NO_ROOM)
        if given_back or (code in CRASHES and cause.code in (Code.NOT_READY, *NO_ROOM)):
            return Cause(code, earlier.failure.message, earlier.contended)
    if status.limits:
        message = f"a group could not be placed whole and gave its GPUs back; {cause.message}"
        return Cause(Code.GANG_INCOMPLETE, message, cause.contended)
    return cause
