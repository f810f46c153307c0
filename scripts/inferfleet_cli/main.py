"""The `inferfleet` command. Each command imports what it needs when it runs, so that `--help` stays quick."""

import atexit
import gc
import sys

import click

from inferfleet_cli import (
    capacity,
    changes,
    checks,
    cluster,
    completion,
    dashboard,
    describe,
    endpoints,
    folder,
    invoke,
    keys,
    onboarding,
    operations,
    orders,
    rollouts,
    sandbox,
    tables,
    weights,
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="inferfleet", message="inferfleet %(version)s")
def cli() -> None:
    """Serve models on EKS clusters in many regions, from one DynamoDB item each."""


for module in (
    *(onboarding, folder, endpoints, changes, describe, invoke, keys, checks, rollouts, operations),
    *(capacity, weights, dashboard, cluster, orders, tables, sandbox, completion),
):
    for command in module.COMMANDS:
        cli.add_command(command)
completion.complete_names(cli)


def _explained(error: Exception) -> str | None:
    from botocore.exceptions import BotoCoreError, ClientError, NoRegionError

    from inferfleet.client import InferfleetError
    from inferfleet.model.failure import FailureError

    if isinstance(error, NoRegionError):
        return "no AWS region is set; give the installation's home region with --home-region"
    if isinstance(error, ClientError) and error.response["Error"].get("Code") == "ResourceNotFoundException":
        return (
            "no such installation or table in this account and region; check --installation, --table and --home-region"
        )
    if isinstance(error, TimeoutError):
        return f"timed out waiting for {error}"
    return (
        str(error)
        if isinstance(error, InferfleetError | FailureError | BotoCoreError | ClientError | OSError)
        else None
    )


def main() -> None:
    # Imports make many objects and no garbage, so at the default threshold the collector wastes a fifth of a command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        cli()
    except Exception as error:
        if (message := _explained(error)) is None:
            raise
        from inferfleet_cli.show import safe

        click.echo("Error: " + "\n".join(map(safe, message.splitlines())), err=True)
        sys.exit(1)
