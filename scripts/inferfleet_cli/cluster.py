"""Commands for a cluster's administrator."""

import json
from pathlib import Path

import click

from inferfleet_cli import settings_file


@click.group()
def cluster() -> None:
    """Prepare, list, cordon, drain and evacuate clusters."""


@cluster.command()
@click.option(
    "--cluster", "--region", "name", help="Its id or its region. Needed only if the clusters need different access."
)
@settings_file.option
@click.option("--count-gpus", is_flag=True, help="Also let it list all pods, without which free GPUs are unknown.")
def rbac(name: str | None, path: Path, count_gpus: bool) -> None:
    """Print the namespaces and the least RBAC that inferfleet needs, for `kubectl apply -f -`."""
    import yaml

    from inferfleet.decide.cluster.rbac import cluster_access

    settings = settings_file.read(path)
    chosen = (
        [name]
        if name in settings.clusters
        else [id for id in settings.clusters if name in (None, settings.region_of(id))]
    )
    choices = [cluster_access(settings, cluster, count_gpus=count_gpus) for cluster in chosen]
    if not choices or any(choice != choices[0] for choice in choices):
        raise click.UsageError(f"choose a --cluster among {', '.join(settings.clusters)}")
    # The round trip through JSON makes YAML write shared parts out, and not as aliases.
    click.echo(yaml.safe_dump_all(json.loads(json.dumps(choices[0])), sort_keys=False), nl=False)


COMMANDS = [cluster]
