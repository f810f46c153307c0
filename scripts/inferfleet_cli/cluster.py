"""Commands for a cluster's administrator."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from inferfleet.model.api.settings import Settings


def read_settings(path: Path) -> "Settings":
    """Reads the settings from a `cdk.json`, or from a file of the settings alone."""
    from pydantic import ValidationError

    from inferfleet.model.api.settings import Settings
    from inferfleet.model.base import problems

    try:
        written = json.loads(path.read_bytes())
        if isinstance(written, dict) and isinstance(written.get("context"), dict):
            written = written["context"].get("inferfleet")
        return Settings.model_validate(written)
    except ValidationError as invalid:
        raise click.ClickException("\n".join(f"{path}: {line}" for line in problems(invalid))) from invalid
    except ValueError as invalid:
        raise click.ClickException(f"{path}: not valid JSON: {invalid}") from invalid


@click.group()
def cluster() -> None:
    """Prepare, list, cordon and drain clusters."""


@cluster.command()
@click.option("--region", help="The cluster's region. Needed only if the clusters need different access.")
@click.option(
    "--settings",
    "path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    default="cdk.json",
    show_default=True,
    help="The CDK app's cdk.json, or a file of the settings alone.",
)
@click.option("--count-gpus", is_flag=True, help="Also let it list all pods, without which free GPUs are unknown.")
def rbac(region: str | None, path: Path, count_gpus: bool) -> None:
    """Print the namespaces and the least RBAC that inferfleet needs, for `kubectl apply -f -`."""
    import yaml

    from inferfleet.decide.cluster.rbac import cluster_access

    settings = read_settings(path)
    chosen = [cluster for where, cluster in settings.cluster_in.items() if region in (None, where)]
    choices = [cluster_access(settings, cluster, count_gpus=count_gpus) for cluster in chosen]
    if not choices or any(choice != choices[0] for choice in choices):
        raise click.UsageError(f"choose a --region among {', '.join(settings.cluster_in)}")
    # The round trip through JSON makes YAML write shared parts out, and not as aliases.
    click.echo(yaml.safe_dump_all(json.loads(json.dumps(choices[0])), sort_keys=False), nl=False)


COMMANDS = [cluster]
