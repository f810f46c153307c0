"""What each region should be running, and judging, at the rollout's present step."""

import math
from dataclasses import replace

from inferfleet.decide.control.shift import Target
from inferfleet.decide.control.world import World
from inferfleet.model.api.rollout import Step
from inferfleet.model.state.analysis import AnalysisRun
from inferfleet.model.state.endpoint import Endpoint, Held, Rollout


def participants(endpoint: Endpoint, rollout: Rollout) -> list[str]:
    return [
        region for region in endpoint.rolling_regions if endpoint.sites[region].good not in (None, rollout.revision)
    ]


def touched(endpoint: Endpoint, rollout: Rollout) -> list[str]:
    """The regions that run the rollout's revision, and so are under watch."""
    reached = {*rollout.done, *rollout.wave, *rollout.warm}
    return [region for region in participants(endpoint, rollout) if region in reached]


def steps(endpoint: Endpoint, rollout: Rollout) -> list[Step]:
    """The canary steps of the present wave."""
    assert endpoint.intent is not None
    if rollout.held and endpoint.intent.canary:
        first = endpoint.intent.policy.steps[0]
        return [first.model_copy(update={"weight": endpoint.intent.canary.weight, "approve": False})]
    return [] if rollout.direct or set(rollout.wave) <= set(rollout.unopposed) else endpoint.intent.policy.steps


def present_step(endpoint: Endpoint, rollout: Rollout) -> Step | None:
    """None once the steps are over, and the wave goes to 100% and bakes."""
    ahead = steps(endpoint, rollout)[rollout.stage :]
    return ahead[0] if ahead else None


def _holding(goal: Target, held: Held) -> Target:
    return replace(goal, canary=held.revision, weight=held.weight, canary_replicas=held.replicas, held=True)


def goal_of(endpoint: Endpoint, region: str) -> Target | None:
    intent, site, rollout = endpoint.intent, endpoint.sites[region], endpoint.active_rollout
    stable = site.base or endpoint.target
    if region not in endpoint.regions or intent is None or stable is None:
        return None
    # A revision is not proven where it never starts, so one that has scaled to zero wakes for its wave.
    replicas = endpoint.replicas_in(region) or int(bool(intent.autoscaling and rollout and region in rollout.wave))
    if site.room and rollout and not rollout.held:
        replicas = min(replicas, site.room)
    goal = Target(
        stable=stable,
        replicas=replicas,
        batch=max(math.ceil(replicas * (intent.batch_fraction or 0) - 1e-9), 1),
        allow_downtime=intent.policy.allow_downtime,
    )
    if rollout is None or region not in participants(endpoint, rollout):
        return goal
    if region not in touched(endpoint, rollout):
        return replace(goal, replicas=0) if site.dormant and not rollout.held else goal
    if (region in rollout.unopposed or not replicas) and not rollout.held:
        return replace(goal, stable=rollout.revision)
    if any(slot.aborted or slot.revision not in (stable, rollout.revision) for slot in site.assignment.revisions):
        # What an earlier rollout left is undone first, so that no third revision takes GPUs and target groups.
        return goal
    if rollout.held and intent.canary:
        return replace(_holding(goal, intent.canary), first_step=region in rollout.wave)
    if rollout.inherited and region not in (*rollout.wave, *rollout.done):
        return _holding(goal, rollout.inherited)
    step = present_step(endpoint, rollout)
    if step is None or region in rollout.done or rollout.revision in (stable, site.assignment.promoted):
        return replace(goal, stable=rollout.revision)
    weight = max(step.weight, rollout.inherited.weight if rollout.inherited and region in rollout.warm else 0)
    return replace(goal, canary=rollout.revision, weight=weight, first_step=rollout.stage == 0)


def final_goal(endpoint: Endpoint, region: str) -> Target | None:
    """Where the region ends up if all goes well."""
    goal, intent, failed = goal_of(endpoint, region), endpoint.intent, endpoint.failed and endpoint.failed.revision
    if goal is None or intent is None or endpoint.target in (None, failed):
        return goal
    goal = Target(stable=endpoint.target or goal.stable, replicas=endpoint.replicas_in(region), batch=goal.batch)
    return _holding(goal, intent.canary) if intent.canary and intent.canary.revision != failed else goal


def hold_seconds(endpoint: Endpoint, rollout: Rollout, world: World) -> float:
    assert endpoint.intent is not None
    timings, step = world.settings.timings, present_step(endpoint, rollout)
    if step:
        return timings.hold_seconds if step.hold_seconds is None else step.hold_seconds
    bake = endpoint.intent.policy.bake_seconds
    return 0 if rollout.direct else timings.bake_seconds if bake is None else bake


def trial_of(endpoint: Endpoint, region: str, arrived: bool, world: World) -> AnalysisRun | None:
    site, rollout = endpoint.sites[region], endpoint.active_rollout
    if rollout is None or endpoint.intent is None or region not in touched(endpoint, rollout):
        return None
    slot, earlier = site.assignment.revision(rollout.revision), site.analysis_run
    if earlier and earlier.id != rollout.id:
        earlier = None
    if slot is None or slot.aborted or not slot.replicas or not (earlier or slot.weight):
        return None
    others = [one for one in site.assignment.kept if one is not slot and one.weight]
    stage, hold = (earlier.stage, earlier.hold_seconds) if earlier else (None, 0.0)
    if region in rollout.wave:
        stage = rollout.step if arrived or stage == rollout.step else None
        hold = hold_seconds(endpoint, rollout, world)
    elif stage is None:
        stage, hold = 0, 0
    return AnalysisRun(
        id=rollout.id,
        canary=rollout.revision,
        stable=others[0].revision if others else None,
        weight=slot.weight,
        stage=stage,
        hold_seconds=hold,
        regions=len(participants(endpoint, rollout)),
        analysis=endpoint.intent.policy.analysis,
    )
