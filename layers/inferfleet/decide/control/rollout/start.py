"""Which rollout the item calls for, and how it begins."""

from typing import NamedTuple

from inferfleet.decide.control import discovery
from inferfleet.decide.control.rollout import baselines, history
from inferfleet.decide.control.rollout.machine import StepPassed, transition
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.state.accepted import Intent
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.rollout import ClusterProgress, Releases, Rollout, RolloutState


class Wanted(NamedTuple):
    revision: str
    held: bool


def behind(record: Endpoint, revision: str) -> list[str]:
    """The clusters whose stable revision is another."""
    known = record.releases.baselines
    return [id for id in record.rolling_clusters if id in known and not record.has(id, revision)]


def wanted_rollout(record: Endpoint) -> Wanted | None:
    intent, target, override = record.accepted.intent, record.target, record.override
    if intent is None or target is None or not record.running or record.releases.stable is None:
        return None
    overruled = override and override.overrules_item
    if behind(record, target):
        wanted = Wanted(target, held=False)
    elif (
        intent.canary and intent.canary.revision != target and not overruled and behind(record, intent.canary.revision)
    ):
        wanted = Wanted(intent.canary.revision, held=True)
    else:
        return None
    return None if wanted.revision in record.releases.blocked else wanted


def found_running(snapshot: Snapshot, record: Endpoint, revision: str) -> set[str]:
    """The clusters that are being adopted with pods of this revision that have passed their checks."""
    found = ((id, one.assigned) for id in record.deployments for one in discovery.to_adopt(snapshot, record, id))
    return {
        id for id, assigned in found if assigned.revision == revision and assigned.replicas and not assigned.withheld
    }


def _begins_paused(record: Endpoint, intent: Intent, revision: str) -> bool:
    """An approval that is still in the steps is simply asked for again. One that was edited out becomes a pause."""
    command, earlier = record.accepted.command, record.releases.interruption
    if command and (command.action, command.revision) == ("pause", revision):
        return True
    return earlier is not None and earlier.revision == revision and (earlier.paused or not intent.policy.asks_approval)


def start(snapshot: Snapshot, record: Endpoint) -> Releases:
    """Starts the rollout that the item calls for, if any."""
    releases, intent, wanted, target = record.releases, record.accepted.intent, wanted_rollout(record), record.target
    if intent and target and releases.stable is None and releases.outcome(target) != "started":
        return history.begin(snapshot, record.accepted, releases, target).but(
            unchecked=target if intent.policy.has_checks else None
        )
    if wanted is None or wanted.held:
        releases = baselines.back_to_stable(releases)
    if wanted is None or intent is None:
        return releases
    revision, earlier = wanted.revision, snapshot.record.releases.active
    override = record.override
    commanded = not wanted.held and override is not None and override.rollback and not override.unproven
    returns = not wanted.held and (commanded or revision == releases.previous_stable)
    # A revision that has been proven needs no canary again, but only a command skips an approval.
    proven = returns or (revision == releases.stable and releases.outcome(revision) == "completed")
    promotes = earlier if earlier and earlier.held and earlier.revision == revision else None
    warm = (
        {id for id, progress in promotes.clusters.items() if progress.runs_revision and not progress.checking}
        if promotes
        else set()
    )
    lagging, found = behind(record, revision), found_running(snapshot, record, revision)
    warm |= found if wanted.held else set()
    rollout = Rollout(
        id=f"{int(snapshot.now * 1000):x}{record.version % 256:02x}",
        revision=revision,
        state=RolloutState.PAUSED
        if _begins_paused(record, intent, revision) and not commanded
        else RolloutState.RUNNING,
        clusters={id: ClusterProgress(region=snapshot.clusters[id].region, warm=id in warm) for id in lagging},
        held=wanted.held,
        canary=intent.canary if wanted.held else promotes.canary if promotes else None,
        skip_steps=commanded or (proven and not wanted.held and not intent.policy.asks_approval),
        reverts=releases.stable if returns and revision != releases.stable else None,
    )
    if rollout.state is RolloutState.PAUSED and not rollout.held and (wave := [id for id in lagging if id in found]):
        # It pauses at the first step and not before it, so that the canary's adopted pods stay.
        rollout = transition(rollout, StepPassed(intent.policy, wave, set()))
    if rollout.skip_steps:
        releases = history.conclude(releases, rollout.reverts, "rolled_back")
    return history.begin(snapshot, record.accepted, releases, revision).but(rollout=rollout, interruption=None)
