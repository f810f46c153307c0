"""Commands that follow and steer rollouts."""

from typing import TYPE_CHECKING, Any

import click

from inferfleet_cli import options
from inferfleet_cli.options import Connect

if TYPE_CHECKING:
    from inferfleet.model.api.rollout import CommandAction

_ORDERS: "dict[CommandAction, str]" = {
    "approve": "Let the present step go on once it has passed.",
    "pause": "Stay at the present step. Analysis goes on.",
    "resume": "Go on after a pause.",
    "promote": "Skip the remaining steps and bakes; or make a held canary the spec.",
    "abort": "Roll back every region, without losing requests.",
    "retry": "Try a failed revision again.",
}


@click.group()
def rollout() -> None:
    """Follow and steer a rollout."""


@rollout.command()
@click.argument("name")
@options.output
@options.connected
def status(connect: Connect, name: str, output: str) -> None:
    """Show the present or last rollout."""
    from inferfleet.client.rollouts import rollout_of
    from inferfleet_cli import show

    item = connect().get(name)
    present = rollout_of(item)
    line = "revision {revision}: {phase} at step {step}, {weight}%: {message}".format(**present)
    show.emit(output, present, lambda: f"{show.safe(line)}\n{show.endpoint(item)}")


@rollout.command()
@click.argument("name")
@options.timeout
@options.output
@options.connected
def watch(connect: Connect, name: str, timeout: float | None, output: str) -> None:
    """Show progress until the rollout is over; exit with 1 if it failed."""
    from inferfleet.client import Written
    from inferfleet_cli.outcome import report

    present = Written(name, "unchanged", str(connect().get(name).get("request_id")))
    report(connect(), [present], wait=True, timeout=timeout, output=output)


def _add_order(action: "CommandAction", text: str) -> None:
    @rollout.command(action, help=text)
    @click.argument("name")
    @options.waiting
    @options.changing
    def order(connect: Connect, name: str, **how: Any) -> None:
        from inferfleet.client import InferfleetError, Written
        from inferfleet.client.rollouts import command, promote_canary
        from inferfleet_cli import show
        from inferfleet_cli.outcome import report

        client = connect()
        if action == "promote" and (client.get(name).get("spec") or {}).get("canary"):
            report(client, [promote_canary(client, name)], **how)
            return
        answer = command(client, name, action)
        if not answer["accepted"]:
            raise InferfleetError(answer["message"])
        if how["wait"]:
            report(client, [Written(name, "updated", answer["id"])], "abort" if action == "abort" else "serve", **how)
        else:
            show.emit(how["output"], answer, lambda: f"{name}: {show.safe(answer['message'])}")


for _action, _text in _ORDERS.items():
    _add_order(_action, _text)


@rollout.command()
@click.argument("name")
@click.option("--in", "where", metavar="REGION", required=True, help="The region whose cluster is unreachable.")
@options.output
@options.changing
def skip(connect: Connect, name: str, where: str, output: str) -> None:
    """Go on without a region that is down. It catches up when it is back."""
    from inferfleet.client import InferfleetError
    from inferfleet.client.rollouts import command
    from inferfleet_cli import show

    answer = command(connect(), name, "skip", where)
    if not answer["accepted"]:
        raise InferfleetError(answer["message"])
    show.emit(output, answer, lambda: f"{name}: {show.safe(answer['message'])}")


@click.command()
@click.argument("name")
@options.output
@options.connected
def history(connect: Connect, name: str, output: str) -> None:
    """List the last 20 revisions. `-o json` also has old and new values, the checks' messages and the evidence."""
    from inferfleet.client import rollouts
    from inferfleet_cli import show

    entries = rollouts.history(connect(), name)
    changes = rollouts.changes_in(connect(), name, entries)
    head = ("REVISION", "AT", "BY", "IMAGE", "CHANGED", "OUTCOME", "CHECKS", "WHY")
    rows = [
        (
            one.revision,
            one.at[:19],
            one.by or "-",
            one.image,
            ",".join(change.field for change in changes.get(one.revision, []))[:60] or "-",
            one.outcome,
            ",".join(sorted({checks.outcome for checks in one.checks.values()})) or "-",
            one.message,
        )
        for one in entries
    ]
    dumped = [
        one.model_dump(mode="json") | {"changes": [change.model_dump() for change in changes.get(one.revision, [])]}
        for one in entries
    ]
    show.emit(output, dumped, lambda: show.table(head, rows))


@click.command()
@click.argument("name")
@click.option("--to", help="A revision from the history. By default the last good one before the item's.")
@options.waiting
@options.changing
def rollback(connect: Connect, name: str, to: str | None, **how: Any) -> None:
    """Write an earlier revision back into the item."""
    from inferfleet.client import rollouts
    from inferfleet_cli.outcome import report

    report(connect(), [rollouts.rollback(connect(), name, to)], **how)


@click.command()
@click.argument("name")
@options.regions("Where to restart. By default, everywhere.")
@options.waiting
@options.changing
def restart(connect: Connect, name: str, regions: list[str], **how: Any) -> None:
    """Replace an endpoint's pods, with the steps, checks and approvals of any rollout."""
    from inferfleet.client import rollouts
    from inferfleet_cli.outcome import report

    report(connect(), [rollouts.restart(connect(), name, regions)], **how)


rollout.add_command(history)
rollout.add_command(rollback)
COMMANDS = [rollout, history, rollback, restart]
