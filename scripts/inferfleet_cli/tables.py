"""The command that restores a table."""

from datetime import datetime
from pathlib import Path
from typing import Literal

import click

from inferfleet_cli import settings_file


def _moment(context: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text) if text else None
    except ValueError:
        raise click.BadParameter("write it as 2027-01-31T09:30Z") from None
    if moment and moment.tzinfo is None:
        raise click.BadParameter("give its time zone too, as in 2027-01-31T09:30Z")
    return moment


@click.group()
def table() -> None:
    """Restore the endpoints table or the state table."""


@table.command()
@click.argument("which", type=click.Choice(["endpoints", "state"], case_sensitive=False))
@click.option("--at", metavar="TIME", callback=_moment, help="Such as 2027-01-31T09:30Z. By default the latest.")
@click.option("--backup", metavar="ARN", help="A backup to restore, such as the one of a deleted table.")
@click.option("--restored", metavar="TABLE", help="A table that is restored already, and only has to be prepared.")
@settings_file.option
def restore(
    which: Literal["endpoints", "state"], at: datetime | None, backup: str | None, restored: str | None, path: Path
) -> None:
    """Restore a table into a new one, give that a stream, TTL and backups, and name it in the settings."""
    import boto3

    from inferfleet.adapters.aws.clients import client
    from inferfleet.client import tables

    if sum(map(bool, (at, backup, restored))) > 1:
        raise click.UsageError("give only one of --at, --backup and --restored")
    settings = settings_file.read(path)
    dynamodb = client(boto3.Session(), "dynamodb", settings.home_region)
    name = restored or tables.start_restore(dynamodb, settings, which, at, backup)
    click.echo(f"Waiting for {name}. If this is interrupted, go on with --restored {name}", err=True)
    settings_file.update(path, **{f"{which}_table": tables.prepare(dynamodb, settings, which, name).model_dump()})
    click.echo(f"{path} names {name}. It is used once you have run:\n  npx aws-cdk deploy --all\n  inferfleet doctor")
    if which == "endpoints":
        click.echo(f"Point every system that writes items at {name}.")


COMMANDS = [table]
