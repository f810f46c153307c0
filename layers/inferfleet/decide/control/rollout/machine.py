"""A rollout as a state machine. `transition` is the only code that changes one.

It knows nothing of clusters' reports: the roll-out phase decides which events have happened.
docs/architecture.md has the diagram.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import assert_never

from inferfleet.decide.control.rollout import steps
from inferfleet.model.api.rollout import RolloutPolicy
from inferfleet.model.state.accepted import HeldCanary
from inferfleet.model.state.rollout import ClusterPhase, ClusterProgress, Rollout, RolloutState, StepRun, Waivable


@dataclass(frozen=True)
class ClustersChanged:
    """These are the clusters that the rollout concerns now. One that is new, or was adopted, waits for a wave."""

    regions: dict[str, str]
    """By cluster."""
    adopted: set[str]
    warm: set[str]
    stranded: set[str]
    skipped: list[str]


@dataclass(frozen=True)
class ItemRead:
    policy: RolloutPolicy
    canary: HeldCanary | None


@dataclass(frozen=True)
class ChecksPassed:
    clusters: set[str]


@dataclass(frozen=True)
class StepPassed:
    """The step's gate is open. If it was its wave's last, `next_wave` begins."""

    policy: RolloutPolicy
    next_wave: list[str]
    no_baseline: set[str]


@dataclass(frozen=True)
class Approved:
    pass


@dataclass(frozen=True)
class Paused:
    pass


@dataclass(frozen=True)
class Resumed:
    despite: Waivable | None


@dataclass(frozen=True)
class Promoted:
    pass


@dataclass(frozen=True)
class Skipped:
    cluster: str


@dataclass(frozen=True)
class ExecutionWaits:
    token: str


@dataclass(frozen=True)
class ExecutionDied:
    pass


@dataclass(frozen=True)
class Ended:
    state: RolloutState


Event = (
    ClustersChanged
    | ItemRead
    | ChecksPassed
    | StepPassed
    | Approved
    | Paused
    | Resumed
    | Promoted
    | Skipped
    | ExecutionWaits
    | ExecutionDied
    | Ended
)


def transition(rollout: Rollout, event: Event) -> Rollout:
    """A rollout that has ended stays as it is."""
    if not rollout.active:
        return rollout
    match event:
        case ClustersChanged(regions, adopted, warm, stranded, skipped):
            kept = {id: one for id, one in rollout.clusters.items() if id in regions and id not in adopted}
            progress = kept | {
                id: ClusterProgress(region=regions[id], warm=id in warm) for id in regions if id not in kept
            }
            progress |= {id: progress[id].but(stranded=True) for id in stranded}
            return rollout.but(clusters=progress, skipped=skipped)
        case ItemRead(policy, canary):
            rollout = rollout.but(canary=canary) if rollout.held else rollout
            return _with_step(rollout, steps.revised(rollout, policy)) if rollout.step else rollout
        case ChecksPassed(clusters):
            # Passing lets traffic move, which a pause holds back.
            return rollout if rollout.state is RolloutState.PAUSED else _checked(rollout, clusters)
        case StepPassed(policy, next_wave, no_baseline):
            if rollout.step and not rollout.step.bake and not rollout.held:
                return _begin_step(rollout, steps.following(rollout, policy))
            return _begin_wave(_moved(rollout, rollout.wave, ClusterPhase.DONE), policy, next_wave, no_baseline)
        case Approved():
            return _with_step(rollout, rollout.steps[-1].but(approval="given"))
        case Paused():
            return rollout.but(state=RolloutState.PAUSED)
        case Resumed(despite):
            return rollout.but(
                state=RolloutState.RUNNING,
                despite_outage=rollout.despite_outage or despite == "outage",
                despite_freeze=rollout.despite_freeze or despite == "freeze",
            )
        case Promoted():
            step, rollout = (
                rollout.step,
                _checked(rollout, rollout.clusters).but(state=RolloutState.RUNNING, skip_steps=True),
            )
            return _begin_step(rollout, steps.bake(rollout, None, step.wave)) if step else rollout
        case Skipped(cluster):
            others = {id: one for id, one in rollout.clusters.items() if id != cluster}
            return rollout.but(clusters=others, skipped=[*rollout.skipped, cluster])
        case ExecutionWaits(token):
            return rollout.but(token=token)
        case ExecutionDied():
            return rollout.but(attempt=rollout.attempt + 1, token=None)
        case Ended(state):
            return rollout.but(state=state, token=None)
    assert_never(event)


def _with_step(rollout: Rollout, step: StepRun) -> Rollout:
    return rollout.but(steps=[*rollout.steps[:-1], step])


def _checked(rollout: Rollout, clusters: Collection[str]) -> Rollout:
    return rollout.but(
        clusters={id: one.but(checking=one.checking and id not in clusters) for id, one in rollout.clusters.items()}
    )


def _moved(rollout: Rollout, clusters: list[str], phase: ClusterPhase) -> Rollout:
    return rollout.but(clusters=rollout.clusters | {id: rollout.clusters[id].but(phase=phase) for id in clusters})


def _begin_step(rollout: Rollout, step: StepRun) -> Rollout:
    rollout = rollout.but(steps=[*rollout.steps, step])
    return _moved(rollout, rollout.wave, ClusterPhase.BAKING) if step.bake else rollout


def _begin_wave(rollout: Rollout, policy: RolloutPolicy, wave: list[str], no_baseline: set[str]) -> Rollout:
    if not wave:
        return rollout if rollout.held else rollout.but(state=RolloutState.COMPLETED, token=None)
    # Having nothing to compare with skips the steps, but never an approval.
    alone = set() if rollout.held or policy.asks_approval else no_baseline
    number = rollout.waves_begun + 1
    begun = {
        id: rollout.clusters[id].but(
            phase=ClusterPhase.BAKING if id in alone else ClusterPhase.CANARY,
            wave=number,
            no_baseline=id in alone,
            checking=policy.has_checks and not (rollout.skip_steps or rollout.clusters[id].warm),
        )
        for id in wave
    }
    direct = rollout.skip_steps or alone.issuperset(wave)
    step = steps.bake(rollout, policy, number) if direct else steps.first(rollout, policy, number)
    earlier = {id: progress for id, progress in rollout.clusters.items() if id not in begun}
    return _begin_step(rollout.but(clusters=earlier | begun), step)
