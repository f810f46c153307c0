"""The command that checks an endpoint's answers."""

import sys

import click

from inferfleet_cli import options
from inferfleet_cli.options import Connect


@click.command()
@click.argument("name")
@options.regions("Only these regions.")
@options.timeout
@options.output
@options.connected
def check(connect: Connect, name: str, regions: list[str], timeout: float | None, output: str) -> None:
    """Check the answers of every pod now; exit with 1 if one fails or cannot be checked."""
    from inferfleet.client import checks
    from inferfleet_cli import show

    results = checks.check(connect(), name, regions, timeout)
    head = ("REGION", "POD", "OUTCOME", "WHY")
    rows = [(one.region, one.pod or "-", one.outcome, one.message) for one in results]
    show.emit(output, [one.model_dump() for one in results], lambda: show.table(head, rows))
    if any(one.outcome in ("failed", "blocked") for one in results):
        sys.exit(1)


COMMANDS = [check]
