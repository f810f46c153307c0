"""What is going on in one region, and what each situation is called on the item."""

from enum import Enum
from typing import NamedTuple

from inferfleet.decide.control.observed import ObservedState
from inferfleet.decide.control.rollout.checks import progress_of
from inferfleet.decide.control.rollout.targets import Target, target_of
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.api.status import RegionState, State, Trigger
from inferfleet.model.failure import Action, Code, Failure, failure
from inferfleet.model.state.deployment import Change, ClusterDeployment
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.observation import OngoingFailure


class Situation(Enum):
    """Worst first. Each has the region's state, the endpoint's, the trigger, and the word for it."""

    FAILED = ("error", State.DEPLOY_FAILED, Trigger.REPLICA_STARTUP_FAILED, "failed")
    UNOBSERVED = ("error", State.UNHEALTHY, Trigger.HEALTH_CHECK_FAILED, "unobserved")
    DEGRADED = ("error", State.UNHEALTHY, Trigger.HEALTH_CHECK_FAILED, "unhealthy")
    PENDING = ("pending", State.UPDATING, Trigger.CONFIG_UPDATE_STARTED, "pending")
    CREATING = ("creating", State.UPDATING, Trigger.CONFIG_UPDATE_STARTED, "starting")
    UPDATING = ("updating", State.UPDATING, Trigger.CONFIG_UPDATE_STARTED, "updating")
    MOVING = ("updating", State.UPDATING, Trigger.CONFIG_UPDATE_STARTED, "changing cluster")
    STOPPING = ("stopping", State.UPDATING, Trigger.CONFIG_UPDATE_STARTED, "stopping")
    DELETING = ("deleting", State.UPDATING, Trigger.CONFIG_UPDATE_STARTED, "being removed")
    DELETED = ("deleted", State.UPDATING, Trigger.CONFIG_UPDATE_STARTED, "removed")
    UPSCALING = ("updating", State.UPSCALING, Trigger.CONFIG_UPDATE_STARTED, "scaling up")
    DOWNSCALING = ("updating", State.DOWNSCALING, Trigger.CONFIG_UPDATE_STARTED, "scaling down")
    GROWING = ("updating", State.UPSCALING, Trigger.AUTOSCALING, "autoscaling up")
    SHRINKING = ("updating", State.DOWNSCALING, Trigger.AUTOSCALING, "autoscaling down")
    RUNNING = ("running", State.HEALTHY, Trigger.CONFIG_UPDATE_COMPLETED, "running")
    STOPPED = ("stopped", State.STOPPED, Trigger.CONFIG_UPDATE_COMPLETED, "stopped")

    def __init__(self, region_state: RegionState, state: State, trigger: Trigger, word: str) -> None:
        self.region_state, self.state, self.trigger, self.word = region_state, state, trigger, word
        self.rank = len(type(self).__members__)


_UNDER_WAY: dict[Change, Situation] = {
    "create": Situation.CREATING,
    "update": Situation.UPDATING,
    "up": Situation.UPSCALING,
    "down": Situation.DOWNSCALING,
    "auto_up": Situation.GROWING,
    "auto_down": Situation.SHRINKING,
}
_UNADOPTED = failure(
    Code.UNACCOUNTED, "it runs what the state table has no record of, and is left as it is until an item is accepted"
)
_UNRENDERABLE = failure(
    Code.UNACCOUNTED, "the stable revision's spec was lost with the state table; it starts once a rollout has completed"
)


class RegionCondition(NamedTuple):
    situation: Situation
    cause: Failure | None = None


def _problems(
    target: Target, deployment: ClusterDeployment, observed: ObservedState
) -> list[tuple[str | None, OngoingFailure]]:
    """By revision, the most telling first."""
    found: list[tuple[str | None, OngoingFailure]] = []
    for assigned in deployment.assignment.kept:
        status = observed.of(assigned.revision)
        holds = observed.current or status.replicas == assigned.replicas
        if status.problem and holds and assigned.revision in (target.stable, target.canary):
            found.append((assigned.revision, status.problem))
    route = observed.observation.route_problem if observed.observation else None
    if route and route.overdue and target.replicas:
        found.append((None, route))
    return sorted(found, key=lambda pair: (not pair[1].final, pair[1].failure.code is Code.NOT_READY))


def condition_in(snapshot: Snapshot, record: Endpoint, cluster: str) -> RegionCondition:
    deployment = record.deployments[cluster]
    observed, target = snapshot.observed(cluster, deployment), target_of(record, cluster, deployment)
    observation = observed.observation
    if observed.unreachable:
        return RegionCondition(Situation.UNOBSERVED, observed.unreachable)
    if observation and observation.found and observation.generation == deployment.assignment.generation:
        return RegionCondition(Situation.UNOBSERVED, _UNADOPTED)
    if target is None and cluster in record.allocations.clusters:
        return RegionCondition(Situation.PENDING, _UNRENDERABLE)
    if target is None:
        empty = observed.current and not deployment.assignment.revisions
        return RegionCondition(Situation.DELETED if empty else Situation.DELETING, observed.apply_failure)
    revision, problem = next(iter(_problems(target, deployment, observed)), (None, None))
    cause, change = observed.apply_failure or (problem.failure if problem else None), deployment.change
    if record.accepted.desired == "stopped" or (deployment.scaled_to_zero and record.running):
        waiting = Situation.PENDING if record.running else Situation.STOPPING if change else Situation.STOPPED
        return RegionCondition(waiting, cause)
    blind = observation.scaled.failure if observation and observation.scaled and deployment.autoscale else None
    if change is None or (blind and change in ("auto_up", "auto_down")):
        short = any(observed.of(one.revision).ready < one.replicas for one in deployment.assignment.kept)
        if short and not (cause or blind):
            cause = failure(Code.NOT_READY, "the Deployment is missing or was scaled down by someone else")
        return (
            RegionCondition(Situation.DEGRADED, blind or cause)
            if blind or cause
            else RegionCondition(Situation.RUNNING)
        )
    refused = observed.apply_failure and observed.apply_failure.action is Action.ROLL_BACK
    if refused or (problem and problem.final):
        # A cluster that has just gone dark is not why its pods failed.
        cause = problem.failure if problem and not refused else cause
        # While a new revision is on its way, the old one's problem is no verdict on the write.
        rollout = record.releases.active
        unasked = change in ("auto_up", "auto_down") or (rollout and revision != rollout.revision)
        return RegionCondition(Situation.DEGRADED if unasked else Situation.FAILED, cause)
    checks = progress_of(deployment, observed) if target.unchecked and not record.releases.active else None
    if checks and checks.outcome == "failed":
        return RegionCondition(Situation.FAILED, failure(Code.CHECK_FAILED, checks.message))
    if checks and checks.outcome == "blocked":
        cause = failure(Code.CHECK_BLOCKED, f"the checks cannot run: {checks.message}")
    if change == "create" and observation is None:
        return RegionCondition(Situation.PENDING, cause)
    return RegionCondition(_UNDER_WAY[change], None if cause and cause.code is Code.NOT_READY else cause)


def of_region(clusters: list[RegionCondition]) -> RegionCondition:
    """While an endpoint moves between a region's clusters, one starts and another ends, and that is no trouble."""
    worst = min(clusters, key=lambda one: one.situation.rank)
    ordinary = worst.situation.region_state != "error"
    return worst._replace(situation=Situation.MOVING) if len(clusters) > 1 and ordinary else worst
