"""The item's `rollout.command`: each runs once, and only on the rollout that its writer saw."""

from collections.abc import Callable

from inferfleet.decide.control import history
from inferfleet.decide.control.goals import present_step
from inferfleet.decide.control.rollout import fail
from inferfleet.decide.control.world import World
from inferfleet.model.api.events import EventType
from inferfleet.model.api.rollout import Command, CommandAction
from inferfleet.model.api.status import CommandStatus
from inferfleet.model.failure import Code, failure
from inferfleet.model.state.endpoint import Endpoint, Override, Rollout

REMEMBERED = 50


class _RefusedError(Exception):
    pass


def _addressed(endpoint: Endpoint, command: Command) -> Rollout:
    rollout = endpoint.active_rollout
    if rollout is None:
        raise _RefusedError("no rollout is under way")
    if rollout.revision != command.revision:
        raise _RefusedError(f"the rollout is of revision {rollout.revision}, not {command.revision}")
    if command.step not in (None, rollout.step):
        raise _RefusedError(f"the rollout is at step {rollout.step}, not {command.step}")
    return rollout


def _approve(endpoint: Endpoint, command: Command, world: World) -> str:
    rollout = _addressed(endpoint, command)
    step = present_step(endpoint, rollout)
    if not (step and step.approve):
        raise _RefusedError(f"step {rollout.step} needs no approval")
    rollout.approved = True
    return f"approved step {rollout.step}"


def _pause(endpoint: Endpoint, command: Command, world: World) -> str:
    _addressed(endpoint, command).paused = True
    return "paused"


def _resume(endpoint: Endpoint, command: Command, world: World) -> str:
    _addressed(endpoint, command).paused = False
    return "resumed"


def _promote(endpoint: Endpoint, command: Command, world: World) -> str:
    rollout = _addressed(endpoint, command)
    assert endpoint.intent is not None
    if rollout.held:
        endpoint.override = Override(item_revision=endpoint.intent.revision, revision=rollout.revision, rollback=False)
        return "promoting the held canary; make it the spec too, since a change to the spec replaces it"
    rollout.direct, rollout.paused = True, False
    return "skipping the remaining canary steps and bakes"


def _abort(endpoint: Endpoint, command: Command, world: World) -> str:
    _addressed(endpoint, command)
    fail(endpoint, failure(Code.ABORTED, f"aborted by {endpoint.author or 'a command'}"), world, cut=False)
    return "aborted"


def _retry(endpoint: Endpoint, command: Command, world: World) -> str:
    assert endpoint.intent is not None
    override = endpoint.override
    if endpoint.failed and endpoint.failed.revision == command.revision:
        if endpoint.failed_canary == endpoint.failed:
            endpoint.failed_canary = None
        endpoint.failed = None
    elif override and override.rollback and command.revision in (override.item_revision, override.revision):
        endpoint.override = endpoint.failed = None
    else:
        raise _RefusedError(f"revision {command.revision} has not failed")
    return "trying again"


def _rollback(endpoint: Endpoint, command: Command, world: World) -> str:
    assert endpoint.intent is not None
    if command.revision != endpoint.good:
        raise _RefusedError(f"the last good revision is {endpoint.good}, not {command.revision}")
    unfinished = endpoint.active_rollout is not None and not endpoint.active_rollout.held
    to = command.to or (endpoint.good if unfinished else endpoint.previous_good)
    if to is None or (history.entry_of(endpoint, to) is None and to not in (endpoint.good, endpoint.previous_good)):
        raise _RefusedError(f"revision {to} is not in the history" if to else "there is no earlier revision")
    item_revision = endpoint.intent.revision
    endpoint.failed = None
    endpoint.override = (
        None if to == item_revision else Override(item_revision=item_revision, revision=to, rollback=True)
    )
    return f"rolling back to {to}"


_ACTIONS: dict[CommandAction, Callable[[Endpoint, Command, World], str]] = {
    "approve": _approve,
    "pause": _pause,
    "resume": _resume,
    "promote": _promote,
    "abort": _abort,
    "retry": _retry,
    "rollback": _rollback,
}


def obey(endpoint: Endpoint, world: World) -> None:
    command = endpoint.intent.policy.command if endpoint.intent else None
    if command is None or command.id in endpoint.commands:
        return
    endpoint.commands = [*endpoint.commands, command.id][-REMEMBERED:]
    try:
        accepted, message = True, _ACTIONS[command.action](endpoint, command, world)
    except _RefusedError as refused:
        accepted, message = False, f"{command.action} did not run: {refused}"
    endpoint.command = CommandStatus(id=command.id, accepted=accepted, message=message)
    world.announce(EventType.COMMAND, action=command.action, **endpoint.command.model_dump())
