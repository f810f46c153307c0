"""Commands that look into the clusters, through the installation's functions."""

import sys
from typing import TYPE_CHECKING, Any

import click

from inferfleet_cli import options
from inferfleet_cli.options import Connect

if TYPE_CHECKING:
    from inferfleet.model.api.preview import Preview


def _described(preview: "Preview") -> str:
    lines = [f"{preview.endpoint_name}:", *(f"  {note}" for note in preview.notes)]
    if preview.refusal:
        lines.append(f"  refused: {preview.refusal}")
    for region, one in preview.regions.items():
        if not (one.dry_run.objects or one.dry_run.errors):
            lines.append(f"  {region}: no change")
            continue
        lines.append(
            f"  {region}: {'restarts pods' if one.restarts_pods else 'no restart'}; "
            f"replicas {one.replicas_now} -> {one.replicas_after}; "
            f"GPUs {one.gpus_now} -> {one.gpus_after}, {one.gpus_at_peak} at the peak"
        )
        lines += [f"    pod: {field}" for field in one.pod_fields]
        lines += [
            f"    {c.action} {c.object}{': ' if c.fields else ''}{', '.join(c.fields)}" for c in one.dry_run.objects
        ]
        lines += [f"    error: {error}" for error in one.dry_run.errors]
    return "\n".join(lines)


@click.command()
@options.files
@options.output
@options.connected
def plan(connect: Connect, paths: tuple[str, ...], output: str) -> None:
    """Show what files would change in each region; exit with 1 if anything would be refused."""
    from inferfleet.client import operations
    from inferfleet_cli import show
    from inferfleet_cli.files import valid_items

    previews = [operations.plan(connect(), item) for item in valid_items(paths)]
    dumped = [preview.model_dump(mode="json") for preview in previews]
    show.emit(output, dumped[0] if len(dumped) == 1 else dumped, lambda: "\n".join(map(_described, previews)))
    if any(one.refusal or any(region.dry_run.errors for region in one.regions.values()) for one in previews):
        sys.exit(1)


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
@click.option("-y", "--yes", is_flag=True, help="Do not ask on a terminal.")
@options.output
@options.connected
def prune(connect: Connect, names: tuple[str, ...], yes: bool, output: str) -> None:
    """Remove orphans. With NAMES: only those, and also if they have a record but their item is missing."""
    from inferfleet.client import operations
    from inferfleet_cli import show

    orphans = [one for one in operations.check_drift(connect())["orphans"] if not names or one["endpoint"] in names]
    if orphans and not yes and sys.stdin.isatty():
        click.confirm(f"Remove {', '.join('{endpoint} in {region}'.format(**one) for one in orphans)}?", abort=True)
    pruned = operations.prune(connect(), orphans, names)
    lines = ["removing {endpoint} from {region}".format(**one) for one in pruned]
    show.emit(output, pruned, lambda: "\n".join(lines) or "nothing to prune")


@click.command()
@click.argument("name")
@options.waiting
@options.connected
def restore(connect: Connect, name: str, **how: Any) -> None:
    """Bring back an endpoint that was deleted in the last 30 days."""
    from inferfleet.client import operations
    from inferfleet_cli.outcome import report

    report(connect(), [operations.restore(connect(), name)], **how)


COMMANDS = [plan, drift, restore]
