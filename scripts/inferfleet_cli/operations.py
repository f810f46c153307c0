"""Commands that look into the clusters, through the installation's functions."""

import sys
from typing import Any

import click

from inferfleet_cli import options
from inferfleet_cli.options import Connect


@click.group()
def drift() -> None:
    """Find what others changed in the clusters."""


@drift.command()
@options.output
@options.connected
def check(connect: Connect, output: str) -> None:
    """Sweep every cluster now; exit with 1 if one cannot be swept."""
    from inferfleet.client import operations
    from inferfleet_cli import show

    result = operations.check_drift(connect())
    columns = ("endpoint", "region", "object", "field", "change", "manager", "action")
    rows = [[finding[column] or "-" for column in columns] for finding in result["findings"]]
    lines = [show.table([column.upper() for column in columns], rows) if rows else "no drift"]
    lines += [show.safe("orphan: {endpoint} in {region}".format(**orphan)) for orphan in result["orphans"]]
    lines += [f"not swept: {region}: {why}" for region, why in result["unreachable"].items()]
    show.emit(output, result, lambda: "\n".join(lines))
    if result["unreachable"]:
        sys.exit(1)


@drift.command()
@click.argument("names", nargs=-1)
@options.yes
@options.output
@options.changing
def prune(connect: Connect, names: tuple[str, ...], yes: bool, output: str) -> None:
    """Remove orphans. With NAMES: only those, and also if they have a record but their item is missing."""
    from inferfleet.client import operations
    from inferfleet_cli import show

    orphans = [one for one in operations.check_drift(connect())["orphans"] if not names or one["endpoint"] in names]
    if orphans:
        options.confirm(f"Remove {', '.join('{endpoint} in {region}'.format(**one) for one in orphans)}?", yes=yes)
    pruned = operations.prune(connect(), orphans, names)
    lines = ["removing {endpoint} from {region}".format(**one) for one in pruned]
    show.emit(output, pruned, lambda: "\n".join(lines) or "nothing to prune")


@click.command()
@click.argument("name")
@options.waiting
@options.changing
def restore(connect: Connect, name: str, **how: Any) -> None:
    """Bring back an endpoint that was deleted in the last 30 days."""
    from inferfleet.client import operations
    from inferfleet_cli.outcome import report

    report(connect(), [operations.restore(connect(), name)], **how)


COMMANDS = [drift, restore]
