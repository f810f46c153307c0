"""Commands about model weights."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from inferfleet_cli import options
from inferfleet_cli.options import Connect

if TYPE_CHECKING:
    from inferfleet.client import Client
    from inferfleet.client.weights import Stores, Verb
    from inferfleet.model.base import Json

clusters = click.option("--cluster", "regions", metavar="ID", multiple=True, help="Or a region. By default all.")
mirrors_only = click.option("--mirrors-only", is_flag=True, help="Leave out the shared caches, which take a Job each.")


@contextmanager
def _bar(title: str, total: int, *, of_bytes: bool = True) -> Iterator[Callable[[int], None]]:
    from rich import progress
    from rich.console import Console

    amounts = (
        [progress.DownloadColumn(), progress.TransferSpeedColumn()] if of_bytes else [progress.MofNCompleteColumn()]
    )
    columns = [progress.TextColumn("{task.description}", markup=False), progress.BarColumn(), *amounts]
    with progress.Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(title, total=total)
        yield lambda count: bar.advance(task, count)


def _in_caches(
    client: "Client", stores: "Stores", verb: "Verb", arguments: Sequence[str], timeout: float | None
) -> "list[Json]":
    from inferfleet.client.weights import upkeep

    rows = []
    with _bar("shared caches", len(stores.caches), of_bytes=False) as advance:
        for (region, namespace), report in upkeep(client, stores.caches, verb, arguments, timeout or 3600):
            where, entries = {"region": region, "store": f"cache in {namespace}"}, report.get("entries", [])
            rows += [where | {key: value for key, value in entry.items() if key != "cache"} for entry in entries]
            if report["outcome"] == "failed" and not any(entry.get("failure") for entry in entries):
                rows.append(where | {"failure": report["failure"]})
            if report.get("truncated"):
                rows.append(where | {"state": "too many entries for a report; they are in the Job's log"})
            advance(1)
    return rows


def _print(output: str, rows: "list[Json]", usual: str, nothing: str) -> None:
    from inferfleet_cli import show

    def state(row: "Json") -> str:
        held = f", held by {len(row['holders'])}" if row.get("holders") else ""
        return str((row.get("failure") or {}).get("message") or row.get("state", usual) + held)

    rows.sort(key=lambda row: (row["region"], row["store"]))
    cells = [
        (
            row["region"],
            row["store"],
            row.get("identity", "-"),
            row.get("source") or "-",
            f"{row['bytes']:,}" if "bytes" in row else "-",
            state(row),
        )
        for row in rows
    ]
    head = ("REGION", "STORE", "IDENTITY", "SOURCE", "BYTES", "STATE")
    show.emit(output, rows, lambda: show.table(head, cells) if rows else nothing)
    if any(row.get("failure") for row in rows):
        sys.exit(1)


def _row(region: str, identity: str, source: str | None, size: int, **more: Any) -> "Json":
    return {"region": region, "store": "mirror", "identity": identity, "source": source, "bytes": size, **more}


@click.group()
def weights() -> None:
    """Pin, mirror and look after model weights."""


@weights.command()
@click.argument("what", metavar="ENDPOINT_OR_SOURCE")
@clusters
@options.output
@options.connected
def push(connect: Connect, what: str, regions: tuple[str, ...], output: str) -> None:
    """Copy an endpoint's pinned weights, or a source, to the regions' mirrors, with your own credentials."""
    from inferfleet.client.weights import manifest_of, stores

    known, rows = stores(connect(), regions), []
    manifest = manifest_of(connect(), known.sources, what)
    for region, mirror in known.mirrors.items():
        with _bar(region, manifest.size) as advance:
            sent = mirror.push(manifest, known.sources.origin(manifest), advance)
        rows.append(
            _row(region, manifest.identity, manifest.source, manifest.size, state="pushed" if sent else "there already")
        )
    _print(output, rows, "pushed", "no cluster has a mirror")


@weights.command("list")
@clusters
@mirrors_only
@options.timeout
@options.output
@options.connected
def list_weights(
    connect: Connect, regions: tuple[str, ...], mirrors_only: bool, timeout: float | None, output: str
) -> None:
    """List what the mirrors and shared caches hold."""
    from inferfleet.client.weights import stores

    known = stores(connect(), regions)
    rows = [
        _row(region, copy.identity, copy.source, copy.size, state="ready" if copy.source else "partial")
        for region, mirror in known.mirrors.items()
        for copy in mirror.copies()
    ]
    _print(
        output,
        rows + ([] if mirrors_only else _in_caches(connect(), known, "list", [], timeout)),
        "ready",
        "no weights",
    )


@weights.command()
@clusters
@mirrors_only
@options.timeout
@options.output
@options.connected
def verify(connect: Connect, regions: tuple[str, ...], mirrors_only: bool, timeout: float | None, output: str) -> None:
    """Hash every copy, and set the corrupt ones aside to be produced again; exit with 1 if there is one."""
    from inferfleet.client.weights import stores

    known, rows = stores(connect(), regions), []
    for region, mirror in known.mirrors.items():
        for copy in (copy for copy in mirror.copies() if copy.source):
            with _bar(f"{region} {copy.identity[:12]}", copy.size) as advance:
                corrupt = mirror.verify(copy.identity, advance)
            failure = {"message": f"corrupt, and removed; push again: {', '.join(corrupt)}"} if corrupt else None
            rows.append(_row(region, copy.identity, copy.source, copy.size, failure=failure))
    _print(
        output,
        rows + ([] if mirrors_only else _in_caches(connect(), known, "verify", [], timeout)),
        "sound",
        "no weights",
    )


@weights.command()
@click.option("--idle-hours", type=click.FloatRange(min=0), default=24, show_default=True, help="Keep what is younger.")
@clusters
@mirrors_only
@options.timeout
@options.output
@options.connected
def prune(
    connect: Connect,
    idle_hours: float,
    regions: tuple[str, ...],
    mirrors_only: bool,
    timeout: float | None,
    output: str,
) -> None:
    """Remove mirrored weights that no kept revision uses, and cached ones that no pod holds."""
    from datetime import timedelta

    from inferfleet.client.weights import stores

    known, age = stores(connect(), regions), timedelta(hours=idle_hours)
    rows = [
        _row(region, copy.identity, copy.source, copy.size)
        for region, mirror in known.mirrors.items()
        for copy in mirror.prune(known.in_use, age)
    ]
    rows += (
        []
        if mirrors_only
        else _in_caches(connect(), known, "prune", ["--idle-seconds", str(age.total_seconds())], timeout)
    )
    _print(output, rows, "removed", "nothing to prune")


@weights.command()
@click.argument("name")
@options.waiting
@options.changing
def refresh(connect: Connect, name: str, **how: Any) -> None:
    """Pin an endpoint's source again. If it has moved, that is a rollout."""
    from inferfleet.client import weights as stored
    from inferfleet_cli.outcome import report

    report(connect(), [stored.refresh(connect(), name)], **how)


COMMANDS = [weights]
