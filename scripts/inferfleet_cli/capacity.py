"""Commands about the clusters' GPUs."""

import sys
from typing import TYPE_CHECKING

import click

from inferfleet_cli import options
from inferfleet_cli.cluster import cluster
from inferfleet_cli.options import Connect

if TYPE_CHECKING:
    from inferfleet.model.api.preview import Preview
    from inferfleet.model.state.cluster import ClusterSummary


def _usd(price: float | None) -> str:
    return "unknown" if price is None else f"{price:.2f}"


def _stock_rows(summary: "ClusterSummary") -> list[tuple[object, ...]]:
    rows: list[tuple[object, ...]] = []
    for name, stock in summary.inventory.types.items() if summary.inventory else ():
        for capacity, offer in stock.offers.items():
            if offer.nodes:
                counted = [sum(group.free) for group in offer.nodes if group.free is not None]
                free = sum(counted) if len(counted) == len(offer.nodes) else "unknown"
                total = sum(group.count * group.gpus for group in offer.nodes)
                rows.append((summary.id, name, stock.machine.gpu_name, capacity, total, free, _usd(offer.price)))
    return rows


@cluster.command("list")
@options.output
@options.connected
def list_clusters(connect: Connect, output: str) -> None:
    """Show each cluster's health and GPUs. `-o json` also has what its pools could launch."""
    from inferfleet.client.clusters import clusters
    from inferfleet_cli import show

    found = clusters(connect())
    rows = [
        (
            *(one.id, one.region, one.name, one.order if one.order == "evacuating" else one.health),
            *("yes" if one.enabled else "no", one.gpus_assigned),
            "-" if one.gpu_limit is None else one.gpu_limit,
            sum(any(o.pools for o in s.offers.values()) for s in one.inventory.types.values())
            if one.inventory
            else "unknown",
            ",".join(f"{key}={value}" for key, value in one.tags.items()) or "-",
            one.message,
        )
        for one in found
    ]
    head = (
        "ID",
        "REGION",
        "NAME",
        "HEALTH",
        "ENABLED",
        "GPUS ASSIGNED",
        "LIMIT",
        "LAUNCHABLE TYPES",
        "TAGS",
        "MESSAGE",
    )
    stock = show.table(
        ("CLUSTER", "TYPE", "GPU", "CAPACITY", "GPUS", "FREE", "USD/NODE-HOUR"),
        [r for one in found for r in _stock_rows(one)],
    )
    show.emit(output, [one.model_dump(mode="json") for one in found], lambda: f"{show.table(head, rows)}\n\n{stock}")


def _candidates(preview: "Preview") -> str:
    from inferfleet_cli import show

    rows = [
        (
            one.region,
            "rejected" if one.reason and not one.chosen else "chosen" if one.chosen else "fits",
            ",".join(one.instance_types) or "-",
        )
        + (
            ("-", "-", one.reason)
            if one.ready_seconds is None
            else (_usd(one.cost_per_hour), one.ready_seconds, one.reason)
        )
        for one in preview.placement
    ]
    table = show.table(("REGION", "RESULT", "TYPES", "USD/HOUR", "READY IN S", "REASON"), rows)
    return f"{preview.endpoint_name}:\n{preview.refusal or table}"


@click.command()
@options.files
@options.output
@options.connected
def place(connect: Connect, paths: tuple[str, ...], output: str) -> None:
    """Show where items would be placed, and why; exit with 1 if one does not fit."""
    from inferfleet.client import clusters
    from inferfleet_cli import show
    from inferfleet_cli.files import valid_items

    previews = [clusters.place(connect(), item) for item in valid_items(paths)]
    dumped = [preview.model_dump(mode="json", exclude={"regions"}) for preview in previews]
    show.emit(output, dumped[0] if len(dumped) == 1 else dumped, lambda: "\n".join(map(_candidates, previews)))
    if any(preview.refusal or not preview.fits for preview in previews):
        sys.exit(1)


COMMANDS = [place]
