"""Commands that list, scale, stop and delete endpoints."""

from typing import TYPE_CHECKING, Any

import click

from inferfleet_cli import options
from inferfleet_cli.options import Connect

if TYPE_CHECKING:
    from inferfleet.client import Client

_only_in = options.regions("Only in these regions, through spec.region_overrides.")


@click.command("list")
@options.selector
@click.option("-n", "--namespace", help="Only this namespace's.")
@options.output
@options.connected
def list_endpoints(connect: Connect, selector: str | None, namespace: str | None, output: str) -> None:
    """List the endpoints."""
    from inferfleet.client.selection import select
    from inferfleet_cli import show

    items = select(connect(), selector, namespace)
    show.emit(output, items, lambda: show.fleet(items))


@click.command()
@click.argument("name")
@options.output
@options.connected
def status(connect: Connect, name: str, output: str) -> None:
    """Show an endpoint, region by region."""
    from inferfleet_cli import show
    from inferfleet_cli.outcome import summary

    item = connect().get(name)
    show.emit(output, summary(item), lambda: show.endpoint(item))


@click.command()
@click.argument("name")
@click.argument("count", type=int, required=False)
@click.option("-r", "--replicas", type=int, help="The same as COUNT.")
@_only_in
@options.waiting
@options.changing
def scale(connect: Connect, name: str, count: int | None, replicas: int | None, regions: list[str], **how: Any) -> None:
    """Set the replicas in each region."""
    from inferfleet.client import regional
    from inferfleet_cli.outcome import report

    if len(given := {one for one in (count, replicas) if one is not None}) != 1:
        raise click.UsageError("give one number of replicas")
    client, count = connect(), given.pop()
    if regions:
        written = regional.scale(client, name, regions, count)
    else:
        written = client.scale(name, count)
        _name_own_counts(client, name)
    report(client, [written], **how)


def _name_own_counts(client: "Client", name: str) -> None:
    from inferfleet.model.base import as_map
    from inferfleet_cli import show

    for region, one in as_map(as_map(client.get(name).get("spec")).get("region_overrides")).items():
        if (count := as_map(one).get("replicas")) is not None:
            click.echo(show.safe(f"{region} keeps its own count, {count}, until `start --in {region}`"), err=True)


@click.command()
@click.argument("name")
@_only_in
@options.waiting
@options.changing
def stop(connect: Connect, name: str, regions: list[str], **how: Any) -> None:
    """Free an endpoint's GPUs, and keep the rest."""
    from inferfleet.client import regional
    from inferfleet_cli.outcome import report

    report(connect(), [regional.scale(connect(), name, regions, 0) if regions else connect().stop(name)], **how)


@click.command()
@click.argument("name")
@options.regions("Give only these regions the endpoint's count again.")
@options.waiting
@options.changing
def start(connect: Connect, name: str, regions: list[str], **how: Any) -> None:
    """Start a stopped endpoint."""
    from inferfleet.client import regional
    from inferfleet_cli.outcome import report

    if regions:
        written = regional.scale(connect(), name, regions, None)
    else:
        written = connect().start(name)
        _name_own_counts(connect(), name)
    report(connect(), [written], **how)


@click.command()
@click.argument("name")
@options.regions("Take only these regions out of target_regions.")
@click.option("--abandon", metavar="REGION", multiple=True, help="Do not wait for a cluster that is gone for good.")
@options.yes
@options.waiting
@options.changing
def delete(connect: Connect, name: str, regions: list[str], abandon: tuple[str, ...], yes: bool, **how: Any) -> None:
    """Remove an endpoint from every region. Its item goes last."""
    from inferfleet.client import regional
    from inferfleet_cli import show
    from inferfleet_cli.outcome import report

    if regions and abandon:
        raise click.UsageError("give --in or --abandon; to give one region up, put it in the item's abandoned_regions")
    where = ", ".join(regions) or f"every region ({', '.join(show.regions_of(connect().get(name))) or 'none now'})"
    options.confirm(show.safe(f"Delete {name} in {where}?"), yes=yes)
    if regions:
        report(connect(), [regional.leave(connect(), name, regions)], **how)
    else:
        report(connect(), [connect().delete(name, abandon)], "delete", **how)


COMMANDS = [list_endpoints, status, scale, stop, start, delete]
