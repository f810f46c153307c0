"""One endpoint's objects and pods, summed up against its assignment."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from inferfleet.decide.cluster.checks.outcome import JobState
from inferfleet.decide.cluster.checks.progress import follow
from inferfleet.decide.cluster.drift.findings import findings, track
from inferfleet.decide.cluster.live import Live, generation_of, has_condition, was_written_by_us
from inferfleet.decide.cluster.objects.changes import is_absent, lagging, surplus
from inferfleet.decide.cluster.objects.desired import desired_objects
from inferfleet.decide.cluster.objects.memory import unaccounted
from inferfleet.decide.cluster.observation.diagnosis import Cause, weight_reports
from inferfleet.decide.cluster.observation.eviction import pending_eviction
from inferfleet.decide.cluster.observation.replicas import Clock, revision_status
from inferfleet.decide.cluster.router.status import RouterReport
from inferfleet.decide.cluster.traffic import traffic_of
from inferfleet.decide.cluster.traffic.balancer import Forwarding, unconfirmed
from inferfleet.decide.render.weights_pod import SHARED
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.failure import Code, Failure
from inferfleet.model.kinds import JOB, Objects
from inferfleet.model.state.analysis import Verdict
from inferfleet.model.state.assignment import RevisionAssignment, Work
from inferfleet.model.state.cluster import NodeCost
from inferfleet.model.state.observation import Bill, Observation, RevisionStatus, Scaled


@dataclass(frozen=True)
class Collected:
    """What the survey learned beyond the endpoint's own objects."""

    mounts: Mapping[str, str] = field(default_factory=dict)
    check_job: JobState = field(default_factory=JobState)
    verdict: Verdict | None = None
    scaled: Scaled | None = None
    nodes: Mapping[str, NodeCost] = field(default_factory=dict)
    draining_nodes: Collection[str] = ()
    routers: RouterReport | None = None
    balancer: Forwarding | Failure | None = None


def _bill(work: Work, pods: Mapping[str, list[Json]], nodes: Mapping[str, NodeCost], before: Bill) -> Bill:
    gpus: Counter[str] = Counter()
    prices = []
    for revision, rendering in work.renderings.items():
        each = rendering.gpus // rendering.pods_per_replica
        for name in filter(None, (pod["spec"].get("nodeName") for pod in pods.get(revision, []) if each)):
            node = nodes.get(name, NodeCost(instance_type="", per_gpu=None))
            gpus[node.instance_type] += each
            prices.append(None if node.per_gpu is None else node.per_gpu * each)
    if not any(pods.values()):
        return Bill(per_hour=0.0)
    if gpus and gpus == before.gpus and before.per_hour is not None:
        return before
    return Bill(gpus=gpus, per_hour=round(sum(filter(None, prices)), 4) if prices and None not in prices else None)


def _prefetch(work: Work, live: Live) -> tuple[str | None, list[str]]:
    """How the fetch ahead of a wave stands, and the weights' identity once they are cached."""
    job = next((found for ref, found in live.objects.items() if ref.kind is JOB and was_written_by_us(found)), None)
    weights = work.renderings[work.assignment.warming].weights if work.assignment.warming else None
    if job is None or weights is None:
        return None, []
    if job.get("status", {}).get("succeeded"):
        return "the next revision's are cached", [weights.identity]
    if has_condition(job, "Failed"):
        return "the next revision's could not be fetched ahead", []
    return "the next revision's are being fetched", []


def _revisions(
    work: Work, live: Live, mounts: Mapping[str, str], previous: Observation, clock: Clock
) -> dict[str, RevisionStatus]:
    pods = live.pods_by_revision()

    def status(one: RevisionAssignment, *, room_wanted: bool = False) -> RevisionStatus:
        own, before = pods.get(one.revision, []), previous.of(one.revision)
        return revision_status(work, one, live, own, mounts, before, clock, room_wanted=room_wanted)

    revisions = {assigned.revision: status(assigned) for assigned in work.assignment.revisions}
    problems = {name: one.problem for name, one in revisions.items() if one.problem and one.problem.contended}
    # A gang that has given its groups back has no pod that could take the room.
    waiting = {name for name, problem in problems.items() if problem.failure.code is not Code.GANG_INCOMPLETE}
    in_the_way = (one for one in work.assignment.revisions if one.vacancies and waiting - {one.revision})
    return revisions | {assigned.revision: status(assigned, room_wanted=True) for assigned in in_the_way}


def observe(
    work: Work,
    live: Live,
    collected: Collected,
    previous: Observation | None,
    settings: Settings,
    now: float,
    desired: Objects | None = None,
) -> Observation:
    """Returns `previous` itself if nothing changed. A caller that has the work's `desired` objects may pass them."""
    assignment, verdict, timings = work.assignment, collected.verdict, settings.timings
    previous = previous or Observation(generation=0, applied=False)
    clock, traffic = Clock(now, timings, assignment.surge_wait_seconds), traffic_of(assignment)
    desired = desired or desired_objects(work, settings.installation)
    found = unaccounted(assignment, live.objects)
    absent = is_absent(assignment, desired, live.objects, previous, now)
    behind = lagging(assignment, desired, live.objects, previous)
    applied = not (found or behind or surplus(assignment, desired, live.objects))
    differing = findings(assignment, {ref: one for ref, one in desired.items() if ref not in behind}, live.objects)
    drift = track(assignment, differing, previous.drift, timings.sweep_seconds, now)
    pods, revisions = live.pods_by_revision(), _revisions(work, live, collected.mounts, previous, clock)
    route_problem = None
    expected = [ref for ref in desired if ref in live.objects or ref not in behind]
    unrouted = traffic.failure(expected, live.objects, collected.routers)
    if refusal := unrouted or unconfirmed(assignment, revisions, collected.balancer):
        startup = max(rendering.startup_seconds for rendering in work.renderings.values())
        route_problem = clock.problem(Cause(refusal.code, refusal.message), previous.route_problem, startup)
    # A load balancer that is stuck holds up drains and steps. Weights may still move, as they must for a rollback.
    routed = applied and not absent and unrouted is None
    routed_at, drained = None, False
    if routed and not route_problem and any(assigned.draining for assigned in assignment.revisions):
        routed_at = (previous.shift == assignment.shift and previous.shift_routed_at) or now
        drained = now - routed_at >= traffic.drain_seconds(timings)
    warming, fetched = _prefetch(work, live)
    newest = max(map(generation_of, live.objects.values()), default=0)
    observation = Observation(
        generation=assignment.generation,
        applied=applied,
        absent=absent,
        revisions=revisions,
        routed=routed,
        route_problem=route_problem,
        shift=assignment.shift,
        shift_routed_at=routed_at,
        drained=drained,
        found=found,
        newest_generation=newest if newest > assignment.generation else 0,
        checks=follow(work, live, revisions, collected.check_job, previous.checks, timings.grace_seconds, now),
        verdict=previous.verdict if _gist(verdict) == _gist(previous.verdict) else verdict,
        warming=warming,
        cached=sorted(
            {*fetched, *(str(one.get("identity")) for one in weight_reports(live.pods) if one.get("cache") == SHARED)}
        ),
        scaled=collected.scaled,
        eviction=pending_eviction(work, pods, revisions, collected.draining_nodes, previous.eviction, now),
        bill=_bill(work, pods, collected.nodes, previous.bill),
        drift=drift,
        changed_at=previous.changed_at,
    )
    return previous if observation == previous else observation.model_copy(update={"changed_at": now})


def _gist(verdict: Verdict | None) -> object:
    """A verdict's numbers change with every scrape, which is no news."""
    return verdict and (verdict.run, verdict.outcome, verdict.held)
