"""How a rollout ends, and what that means for its revision."""

from inferfleet.decide.control.rollout import baselines, history
from inferfleet.decide.control.rollout.machine import Ended, transition
from inferfleet.model.failure import Failure
from inferfleet.model.state.rollout import Outcome, Releases, Rollout, RolloutState


def _concluded(releases: Releases, rollout: Rollout, outcome: Outcome, message: str = "") -> Releases:
    """A rollout of the stable revision only brings stray clusters into line, so its end says nothing against that."""
    return history.conclude(
        releases, rollout.revision, "completed" if rollout.revision == releases.stable else outcome, message
    )


def complete(releases: Releases, rollout: Rollout) -> Releases:
    releases = baselines.finished(releases, list(rollout.clusters), rollout.revision, final=True)
    releases = history.conclude(
        history.conclude(releases, rollout.reverts, "rolled_back"), rollout.revision, "completed"
    )
    # A skipped cluster still has the old revision, which must not keep that the endpoint's stable one.
    stable = rollout.revision if rollout.skipped else releases.stable
    return releases.but(stable=stable, later_stable=None, rollout=transition(rollout, Ended(RolloutState.COMPLETED)))


def fail(releases: Releases, rollout: Rollout, cause: Failure) -> Releases:
    """Every cluster goes back to its stable revision."""
    releases = baselines.back_to_stable(_concluded(releases, rollout, "failed", cause.message))
    override = releases.override
    if override and not override.rollback and override.revision == rollout.revision:
        # Promoting the held canary has failed. If stable is itself a promoted canary, the override goes on naming it.
        earlier = releases.stable and releases.stable != override.item_revision
        override = override.but(revision=releases.stable) if earlier else None
    return releases.but(
        rollout=transition(rollout, Ended(RolloutState.FAILED)),
        blocked=releases.blocked | {rollout.revision: cause},
        override=override,
    )


def supersede(releases: Releases, rollout: Rollout, outcome: Outcome = "superseded") -> Releases:
    releases = _concluded(releases, rollout, outcome)
    return releases.but(rollout=transition(rollout, Ended(RolloutState.SUPERSEDED)))
