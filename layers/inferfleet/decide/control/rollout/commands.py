"""The item's `rollout.command`: each runs once, and only on the rollout that its writer saw."""

from typing import assert_never

from inferfleet.decide.control import discovery
from inferfleet.decide.control.rollout import history, outcomes
from inferfleet.decide.control.rollout.gate import gate, is_unreachable, watched
from inferfleet.decide.control.rollout.machine import Approved, Event, Paused, Promoted, Resumed, Skipped, transition
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.api.rollout import Command
from inferfleet.model.api.status import CommandStatus
from inferfleet.model.failure import Code, failure
from inferfleet.model.state.accepted import Intent
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.rollout import Override, Releases, Rollout, RolloutState

REMEMBERED = 50
# These are obeyed whatever else the item holds.
BRAKES = ("abort", "pause", "rollback")


class _RefusedError(Exception):
    pass


def apply_command(snapshot: Snapshot, record: Endpoint) -> Releases:
    accepted, releases, command = record.accepted, record.releases, record.accepted.command
    if command is None or command.id in releases.commands or (accepted.pending and command.action not in BRAKES):
        return releases
    releases = releases.but(commands=[*releases.commands, command.id][-REMEMBERED:])
    # The item keeps its last command. If our status has the answer, it ran before the state table lost that.
    answered = discovery.dig((snapshot.item or {}).get("status"), "command", "id") == command.id
    if answered and not (releases.active and command.action in ("abort", "pause")):
        return releases
    try:
        if accepted.intent is None or (accepted.refusal and command.action not in BRAKES):
            raise _RefusedError("the item is refused" if accepted.refusal else "no rollout is under way")
        releases, message = _run(snapshot, record.but(releases=releases), accepted.intent, command)
        answer = CommandStatus(id=command.id, accepted=True, message=message)
    except _RefusedError as refused:
        answer = CommandStatus(id=command.id, accepted=False, message=f"{command.action} did not run: {refused}")
    return releases.but(answer=answer)


def _run(snapshot: Snapshot, record: Endpoint, intent: Intent, command: Command) -> tuple[Releases, str]:
    releases = record.releases
    if command.action == "retry":
        return _retry(releases, command), "trying again"
    if command.action == "rollback":
        return _rollback(record, intent, command)
    rollout = _addressed(releases, command)

    def after(event: Event) -> Releases:
        return releases.but(rollout=transition(rollout, event))

    match command.action:
        case "approve":
            if not (rollout.step and rollout.step.approval):
                raise _RefusedError(f"step {rollout.step_number} needs no approval")
            return after(Approved()), f"approved step {rollout.step_number}"
        case "pause":
            return after(Paused()), "paused"
        case "resume":
            wait = gate(snapshot, record, rollout) if rollout.state is RolloutState.RUNNING else None
            return after(Resumed(wait.waivable if wait else None)), "resumed"
        case "promote" if rollout.held:
            override = Override(item_revision=intent.revision, revision=rollout.revision, rollback=False)
            advice = "make it the spec too, since a change to the spec replaces it"
            return releases.but(override=override), f"promoting the held canary; {advice}"
        case "promote":
            return after(Promoted()), "skipping the remaining canary steps and bakes"
        case "skip":
            skipped = Skipped(_to_skip(snapshot, record, rollout, command.region))
            return after(skipped), f"going on without {command.region}, which catches up when it is back"
        case "abort":
            releases = history.note_evidence(releases, rollout.revision, watched(snapshot, record, rollout))
            cause = failure(Code.ABORTED, f"aborted by {record.accepted.author or 'a command'}")
            return outcomes.fail(releases, rollout, cause), "aborted"
    assert_never(command.action)


def _addressed(releases: Releases, command: Command) -> Rollout:
    rollout = releases.active
    if rollout is None:
        raise _RefusedError("no rollout is under way")
    if rollout.revision != command.revision:
        raise _RefusedError(f"the rollout is of revision {rollout.revision}, not {command.revision}")
    if command.step not in (None, rollout.step_number):
        raise _RefusedError(f"the rollout is at step {rollout.step_number}, not {command.step}")
    return rollout


def _to_skip(snapshot: Snapshot, record: Endpoint, rollout: Rollout, region: str | None) -> str:
    cluster = next((id for id, one in rollout.clusters.items() if one.region == region), None)
    if cluster is None:
        regions = ", ".join(one.region for one in rollout.clusters.values())
        raise _RefusedError(f"the rollout does not wait for {region}; its regions are {regions}")
    if not is_unreachable(snapshot, record, cluster):
        raise _RefusedError(f"the cluster in {region} is not known to be unreachable")
    if len(rollout.clusters) == 1:
        raise _RefusedError(f"{region} is the rollout's only region")
    return cluster


def _retry(releases: Releases, command: Command) -> Releases:
    override = releases.override
    if command.revision in releases.blocked:
        return releases.but(blocked={one: why for one, why in releases.blocked.items() if one != command.revision})
    if override and override.overrules_item and command.revision in (override.item_revision, override.revision):
        return releases.but(override=None)
    raise _RefusedError(f"revision {command.revision} has not failed")


def _rollback(record: Endpoint, intent: Intent, command: Command) -> tuple[Releases, str]:
    releases, rollout = record.releases, record.releases.active
    if command.revision != releases.stable:
        raise _RefusedError(f"the last good revision is {releases.stable}, not {command.revision}")
    to = command.to or (releases.stable if rollout and not rollout.held else releases.previous_stable)
    if to is None:
        raise _RefusedError("there is no earlier revision")
    if to != releases.stable and not (releases.outcome(to) and record.accepted.revisions[to].renderable):
        raise _RefusedError(f"revision {to} is not in the history")
    returning = rollout is not None and rollout.revision == to and rollout.reverts is not None
    proven = returning or to == releases.stable or releases.outcome(to) == "completed"
    if rollout and rollout.revision != to:
        releases = outcomes.supersede(releases, rollout, "rolled_back")
    elif rollout and proven and not rollout.held:
        releases = releases.but(rollout=transition(rollout, Promoted()))
    blocked = {revision: why for revision, why in releases.blocked.items() if revision != to}
    override = Override(item_revision=intent.revision, revision=to, rollback=True, unproven=not proven)
    how = "" if proven else " by the usual steps, since it is not a good revision"
    return releases.but(override=override, blocked=blocked), f"rolling back to {to}{how}"
