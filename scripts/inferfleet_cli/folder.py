"""Commands that take files, or a folder that is the source of truth."""

import sys
from typing import TYPE_CHECKING, Any

import click

from inferfleet_cli import options
from inferfleet_cli.options import Connect

if TYPE_CHECKING:
    from inferfleet.model.base import Json

# 1 is a refusal, and 2 a wrong use of the command.
DIFFERS = 3
_prune = click.option("--prune", is_flag=True, help="Also delete what --selector matches and the files lack.")


def _surplus(connect: Connect, items: "list[Json]", selector: str | None, *, prune: bool) -> list[str]:
    from inferfleet.client import InferfleetError, selection

    if prune != (selector is not None):
        raise click.UsageError("give --prune and --selector together: the selector says what these files own")
    if selector is None:
        return []
    owns = selection.selects(selector)
    # A selector that misses the folder's own endpoints is probably another folder's.
    if strangers := [item["endpoint_name"] for item in items if not owns(item)]:
        raise InferfleetError(f"the labels of {', '.join(strangers)} do not match {selector}; nothing was changed")
    return selection.surplus(connect(), selector, {item["endpoint_name"] for item in items})


@click.command()
@options.files
@_prune
@options.selector
@options.yes
@options.waiting
@options.changing
def apply(connect: Connect, paths: tuple[str, ...], prune: bool, selector: str | None, yes: bool, **how: Any) -> None:
    """Create or update endpoints from files. Nothing is written if one would be refused."""
    from inferfleet.client import InferfleetError, operations
    from inferfleet_cli import show
    from inferfleet_cli.files import valid_items
    from inferfleet_cli.outcome import report

    items = valid_items(paths)
    surplus = _surplus(connect, items, selector, prune=prune)
    if refusals := operations.refusals(connect(), items):
        raise InferfleetError("\n".join(refusals))
    if surplus:
        click.echo(show.safe(f"Not in the files, and to be deleted: {', '.join(surplus)}"), err=True)
        options.confirm("Go on?", yes=yes)
    # A rollout that fails ends the command here, so that an endpoint's successor serves before it goes.
    report(connect(), [connect().apply(item) for item in items], **how)
    for name in surplus:
        connect().delete(name)
        click.echo(show.safe(f"{name} is being deleted; `inferfleet restore {name}` brings it back"), err=True)


@click.command()
@options.files
@options.output
def validate(paths: tuple[str, ...], output: str) -> None:
    """Check files without reaching AWS. The installation's allow-lists are checked by `plan` and `apply`."""
    from inferfleet_cli import show
    from inferfleet_cli.files import valid_items

    items = valid_items(paths)
    show.emit(output, items, lambda: "\n".join(f"{item['endpoint_name']} is valid" for item in items))


@click.command()
@options.files
@_prune
@options.selector
@click.option("--exit-code", is_flag=True, help=f"Exit with {DIFFERS} if anything differs.")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json", "yaml", "markdown"], case_sensitive=False),
    default="text",
    help="The format.",
)
@options.connected
def plan(
    connect: Connect, paths: tuple[str, ...], prune: bool, selector: str | None, exit_code: bool, output: str
) -> None:
    """Show what files would change in each region; exit with 1 if anything would be refused."""
    from inferfleet.client import operations
    from inferfleet.client.differences import item_differences
    from inferfleet_cli import plans, show
    from inferfleet_cli.files import valid_items

    items = valid_items(paths)
    pruned, client = _surplus(connect, items, selector, prune=prune), connect()
    made = [
        plans.Plan(operations.plan(client, item), item_differences(client.find(item["endpoint_name"]), item))
        for item in items
    ]
    dumped = [one.as_json() for one in made] + [{"endpoint_name": name, "pruned": True} for name in pruned]
    render = plans.as_markdown if output == "markdown" else plans.as_text
    show.emit(output, dumped[0] if len(dumped) == 1 else dumped, lambda: render(made, pruned))
    if any(one.refused for one in made):
        sys.exit(1)
    if exit_code and (pruned or any(one.differs for one in made)):
        sys.exit(DIFFERS)


COMMANDS = [apply, validate, plan]
