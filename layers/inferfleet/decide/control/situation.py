"""What is going on in one region, and what each situation is called on the item."""

from dataclasses import dataclass
from enum import Enum

from inferfleet.decide.control.shift import Target, has_arrived
from inferfleet.decide.control.world import ObservedState
from inferfleet.model.api.status import RegionState, State, Trigger
from inferfleet.model.failure import Action, Code, Failure, failure
from inferfleet.model.state.endpoint import Change, ClusterDeployment, Endpoint
from inferfleet.model.state.observation import OngoingFailure


class Situation(Enum):
    """Worst first: the region's state, the endpoint's, the trigger, and the word for it."""

    FAILED = ("error", State.DEPLOY_FAILED, Trigger.REPLICA_STARTUP_FAILED, "failed")
    UNOBSERVED = ("error", State.UNHEALTHY, Trigger.HEALTH_CHECK_FAILED, "unobserved")
    DEGRADED = ("error", State.UNHEALTHY, Trigger.HEALTH_CHECK_FAILED, "unhealthy")
    PENDING = ("pending", State.UPDATING, Trigger.CONFIG_UPDATE_STARTED, "pending")
    CREATING = ("creating", State.UPDATING, Trigger.CONFIG_UPDATE_STARTED, "starting")
    UPDATING = ("updating", State.UPDATING, Trigger.CONFIG_UPDATE_STARTED, "updating")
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

    @property
    def rank(self) -> int:
        return list(Situation).index(self)


_UNDER_WAY: dict[Change, Situation] = {
    "create": Situation.CREATING,
    "update": Situation.UPDATING,
    "up": Situation.UPSCALING,
    "down": Situation.DOWNSCALING,
    "auto_up": Situation.GROWING,
    "auto_down": Situation.SHRINKING,
}


@dataclass(frozen=True)
class RegionCondition:
    situation: Situation
    cause: Failure | None = None


def is_settled(goal: Target, site: ClusterDeployment, view: ObservedState) -> bool:
    """All that was asked for is in place, and all that was not is gone."""
    slots = site.assignment.revisions
    return (
        (goal.canary is None or goal.held)
        and len(slots) == (2 if goal.canary and goal.replicas else 1)
        and (has_arrived(goal, site, view) if goal.replicas else view.current)
        and all(seen.ready == seen.pods == seen.replicas for seen in (view.of(slot.revision) for slot in slots))
    )


def is_empty(site: ClusterDeployment, view: ObservedState) -> bool:
    return not site.assignment.revisions and view.current


def _troubles(goal: Target, site: ClusterDeployment, view: ObservedState) -> list[tuple[str | None, OngoingFailure]]:
    """By revision, final ones first."""
    found: list[tuple[str | None, OngoingFailure]] = []
    for slot in site.assignment.kept:
        seen = view.of(slot.revision)
        if (
            slot.revision in (goal.stable, goal.canary)
            and seen.problem
            and (view.current or seen.replicas == slot.replicas)
        ):
            found.append((slot.revision, seen.problem))
    route = view.observation.route_problem if view.observation else None
    if route and route.overdue and goal.replicas:
        found.append((None, route))
    return sorted(found, key=lambda pair: (not pair[1].final, pair[1].failure.code is Code.NOT_READY))


def standing(endpoint: Endpoint, goal: Target | None, site: ClusterDeployment, view: ObservedState) -> RegionCondition:
    if view.dark:
        return RegionCondition(Situation.UNOBSERVED, view.dark)
    if goal is None:
        return RegionCondition(Situation.DELETED if is_empty(site, view) else Situation.DELETING, view.fault)
    revision, problem = next(iter(_troubles(goal, site, view)), (None, None))
    cause = view.fault or (problem.failure if problem else None)
    if endpoint.desired == "stopped" or (site.dormant and endpoint.running):
        waiting = Situation.PENDING if endpoint.running else Situation.STOPPING if site.change else Situation.STOPPED
        return RegionCondition(waiting, cause)
    if site.change is None:
        short = any(view.of(slot.revision).ready < slot.replicas for slot in site.assignment.kept)
        if short and cause is None:
            cause = failure(Code.NOT_READY, "the Deployment is missing or was scaled down by someone else")
        return RegionCondition(Situation.DEGRADED, cause) if cause else RegionCondition(Situation.RUNNING)
    if (view.fault and view.fault.action is Action.ROLL_BACK) or (problem and problem.final):
        # While a new revision is on its way, the old one's problem is no verdict on the write.
        rollout = endpoint.active_rollout
        unasked = site.change in ("auto_up", "auto_down") or (rollout and revision != rollout.revision)
        return RegionCondition(Situation.DEGRADED if unasked else Situation.FAILED, cause)
    if site.change == "create" and view.observation is None:
        return RegionCondition(Situation.PENDING, cause)
    return RegionCondition(_UNDER_WAY[site.change], None if cause and cause.code is Code.NOT_READY else cause)
