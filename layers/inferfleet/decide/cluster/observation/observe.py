"""One endpoint's objects and pods, summed up against its assignment."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from inferfleet.decide.cluster.drift.findings import findings, track
from inferfleet.decide.cluster.objects.changes import lagging, surplus
from inferfleet.decide.cluster.objects.desired import Objects, desired_objects, generation_of, labels_of, unaccounted
from inferfleet.decide.cluster.observation.diagnosis import condition, route_failure, weight_reports
from inferfleet.decide.cluster.observation.replicas import Clock, count
from inferfleet.decide.render.weights_pod import SHARED
from inferfleet.model import kinds
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.names import REVISION, SERVES
from inferfleet.model.state.analysis import Verdict
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.cluster import NodeCost
from inferfleet.model.state.observation import Bill, Observation, Scaled, was_applied

# AWS's controller accepts a route before it has changed the load balancer.
ALB_DRAINS = 4
# What has made no progress for this long is left to the sweeps.
PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Live:
    """What a cluster has of one endpoint."""

    objects: Objects
    pods: list[Json]

    def pods_by_revision(self, *, serving: bool = False) -> dict[str, list[Json]]:
        """Those that hold their resources; with `serving`, without gangs' workers."""
        found = defaultdict(list)
        for pod in self.pods:
            labels = labels_of(pod)
            if pod.get("status", {}).get("phase") not in ("Failed", "Succeeded") and (SERVES in labels or not serving):
                found[labels.get(REVISION, "")].append(pod)
        return found


@dataclass(frozen=True)
class Collected:
    """What the survey learned beyond the endpoint's own objects."""

    mounts: Mapping[str, str] = field(default_factory=dict)
    verdict: Verdict | None = None
    scaled: Scaled | None = None
    nodes: Mapping[str, NodeCost] = field(default_factory=dict)


def _bill(work: Work, pods: Mapping[str, list[Json]], nodes: Mapping[str, NodeCost], before: Bill) -> Bill:
    gpus: Counter[str] = Counter()
    prices = []
    for revision, rendering in work.renderings.items():
        each = rendering.gpus // (rendering.gang.size if rendering.gang else 1)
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
    """How the fetch ahead of a wave stands, and the identity once it is there."""
    job = next((found for ref, found in live.objects.items() if ref.kind is kinds.JOB), None)
    weights = work.renderings[work.assignment.warming].weights if work.assignment.warming else None
    if job is None or weights is None:
        return None, []
    if job.get("status", {}).get("succeeded"):
        return "the next revision's are cached", [weights.identity]
    if condition(job.get("status", {}), "Failed").get("status") == "True":
        return "the next revision's could not be fetched ahead", []
    return "the next revision's are being fetched", []


def observe(
    work: Work, live: Live, measured: Collected, previous: Observation | None, settings: Settings, now: float
) -> Observation:
    assignment, verdict = work.assignment, measured.verdict
    previous = previous or Observation(generation=0, applied=False)
    clock = Clock(now, settings.timings, assignment.surge_wait_seconds)
    desired = desired_objects(work, settings.installation)
    found = unaccounted(assignment, live.objects)
    behind = lagging(assignment, desired, live.objects, previous)
    differing = findings(assignment, desired, live.objects, was_applied=was_applied(assignment, previous))
    applied = not (found or behind or surplus(assignment, desired, live.objects))
    pods = live.pods_by_revision()
    revisions = {
        assigned.revision: count(
            assignment,
            assigned,
            work.renderings[assigned.revision],
            live.objects,
            pods.get(assigned.revision, []),
            measured.mounts,
            previous.of(assigned.revision),
            clock,
        )
        for assigned in assignment.revisions
    }
    route_problem = None
    for ref in desired:
        if ref.kind is kinds.ROUTE and assignment.gateway and (ref in live.objects or ref not in behind):
            failure = route_failure(ref, live.objects.get(ref), assignment.gateway)
            if failure and not route_problem:
                startup = max(rendering.startup_seconds for rendering in work.renderings.values())
                route_problem = clock.problem(failure, previous.route_problem, startup)
    routed = applied and route_problem is None
    routed_at, drained = None, False
    if routed and any(assigned.draining for assigned in assignment.revisions):
        routed_at = (previous.shift == assignment.shift and previous.shift_routed_at) or now
        behind_alb = assignment.gateway is not None and assignment.gateway.controller == "alb"
        drained = now - routed_at >= settings.timings.drain_seconds * (ALB_DRAINS if behind_alb else 1)
    warming, fetched = _prefetch(work, live)
    newest = max(map(generation_of, live.objects.values()), default=0)
    observation = Observation(
        generation=assignment.generation,
        applied=applied,
        revisions=revisions,
        routed=routed,
        route_problem=route_problem,
        shift=assignment.shift,
        shift_routed_at=routed_at,
        drained=drained,
        found=found,
        newest_generation=newest if newest > assignment.generation else 0,
        verdict=previous.verdict if _gist(verdict) == _gist(previous.verdict) else verdict,
        warming=warming,
        cached=sorted(
            {*fetched, *(str(one.get("identity")) for one in weight_reports(live.pods) if one.get("cache") == SHARED)}
        ),
        scaled=measured.scaled,
        bill=_bill(work, pods, measured.nodes, previous.bill),
        drift=track(assignment, differing, previous.drift, settings.timings.sweep_seconds, now),
        changed_at=previous.changed_at,
    )
    return previous if observation == previous else observation.model_copy(update={"changed_at": now})


def _gist(verdict: Verdict | None) -> object:
    """A verdict's numbers change with every scrape, which is no news."""
    return verdict and (verdict.run, verdict.outcome, verdict.held)


def is_moving(work: Work, observation: Observation, now: float) -> bool:
    """Whether something is about to happen that the control plane waits for."""
    run, verdict = work.analysis_run, observation.verdict
    judging = run is not None and (verdict is None or run.stage is None or verdict.held != run.stage)
    if judging and run and run.stage is not None and verdict and verdict.outcome not in ("no_data", "failing"):
        return True
    if observation.scaled and observation.scaled.moving:
        return True
    return now - observation.changed_at < PATIENCE_SECONDS and (
        judging
        or not observation.routed
        or observation.drift.repair
        or any(assigned.draining or assigned.removing for assigned in work.assignment.revisions)
        or any(not seen.ready == seen.pods == seen.replicas for seen in observation.revisions.values())
    )
