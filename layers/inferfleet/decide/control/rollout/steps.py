"""Which step comes next, when the item's steps may have been edited since the last one began.

Steps have no names, so they are matched by weight: those that are still to come lie beyond the present one.
"""

from inferfleet.model.api.rollout import RolloutPolicy, Step
from inferfleet.model.state.rollout import Rollout, StepRun


def _reached(rollout: Rollout, policy: RolloutPolicy) -> int:
    """How many of the policy's steps the present wave has begun, or gone past."""
    present = rollout.steps[-1]
    if present.bake:
        return len(policy.steps)
    repeats = sum(step.weight == present.weight for step in rollout.steps_of_wave)
    below = sum(step.weight < present.weight for step in policy.steps)
    return below + min(sum(step.weight == present.weight for step in policy.steps), repeats)


def upcoming(rollout: Rollout, policy: RolloutPolicy) -> list[Step]:
    return [] if rollout.held or rollout.skip_steps else policy.steps[_reached(rollout, policy) :]


def _begun(rollout: Rollout, step: Step, wave: int) -> StepRun:
    return StepRun(
        number=rollout.step_number + 1,
        wave=wave,
        weight=step.weight,
        hold_seconds=step.hold_seconds,
        approval="required" if step.approve else None,
    )


def first(rollout: Rollout, policy: RolloutPolicy, wave: int) -> StepRun:
    """A held canary has one step in each wave, at its own weight."""
    step = _begun(rollout, policy.steps[0], wave)
    return step.but(weight=rollout.canary.weight, approval=None) if rollout.held and rollout.canary else step


def following(rollout: Rollout, policy: RolloutPolicy) -> StepRun:
    ahead, wave = upcoming(rollout, policy), rollout.waves_begun
    return _begun(rollout, ahead[0], wave) if ahead else bake(rollout, policy, wave)


def bake(rollout: Rollout, policy: RolloutPolicy | None, wave: int) -> StepRun:
    seconds = policy.bake_seconds if policy and not rollout.skip_steps else 0
    return StepRun(number=rollout.step_number + 1, wave=wave, weight=100, hold_seconds=seconds, bake=True)


def revised(rollout: Rollout, policy: RolloutPolicy) -> StepRun:
    """The present step after an edit. Its hold follows the edit, and it can gain an approval but never lose one."""
    present = rollout.steps[-1]
    if rollout.skip_steps:
        return present
    if rollout.held:
        return first(rollout, policy, present.wave).but(number=present.number)
    reached = policy.steps[: _reached(rollout, policy)]
    same = reached[-1] if reached and reached[-1].weight == present.weight and not present.bake else None
    # An approval that is added to a step which the wave has passed is asked for here instead.
    approved = any(step.approval == "given" for step in rollout.steps_of_wave)
    asked = (same and same.approve) or (not approved and any(step.approve for step in reached))
    hold = policy.bake_seconds if present.bake else same.hold_seconds if same else present.hold_seconds
    return present.but(hold_seconds=hold, approval=present.approval or ("required" if asked else None))
