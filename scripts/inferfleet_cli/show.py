"""What the commands print."""

import json
import re
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import click

from inferfleet.client.documents import plain, to_json, to_yaml
from inferfleet.client.endpoints import is_over
from inferfleet.model.base import Json, as_map

# These make a terminal show the text around them in another order.
_REORDERING = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_COLOURS = {
    **dict.fromkeys(("HEALTHY", "running", "completed", "passed"), "green"),
    **dict.fromkeys(("DEPLOY_FAILED", "UNHEALTHY", "error", "failed"), "red"),
}


def emit(output: str, value: Any, text: Callable[[], str]) -> None:
    if output == "json":
        click.echo(to_json(value))
    elif output == "yaml":
        click.echo(to_yaml([value]), nl=False)
    elif shown := text():
        click.echo(shown)


def emit_each(output: str, values: Iterable[Any], line: Callable[[Any], str], endless: bool) -> None:
    """Prints values as one list or, if they never end, as a line or a document each."""
    if output != "text" and not endless:
        emit(output, list(values), str)
        return
    for value in values:
        if output == "yaml":
            click.echo(f"---\n{to_yaml([value])}", nl=False)
        else:
            click.echo(json.dumps(plain(value), ensure_ascii=False) if output == "json" else safe(line(value)))


def safe(value: object) -> str:
    """Items and clusters are written by others, whose text must not steer the terminal."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", "" if value is None else str(value))
    return _REORDERING.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _coloured(word: str) -> str:
    return click.style(word, fg=_COLOURS[word.strip()]) if word.strip() in _COLOURS else word


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(head), *([safe(cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(head) - 1)] + [0]
    return "\n".join(
        "  ".join(_coloured(cell.ljust(width)) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    )


def status_of(item: Json) -> Json:
    return as_map(item.get("status"))


def regions_of(item: Json) -> dict[str, Json]:
    return {region: as_map(one) for region, one in sorted(as_map(item.get("region_status")).items())}


def _ready(regions: Collection[Json]) -> str:
    def total(field: str) -> int:
        return sum(int(count) for one in regions if isinstance(count := one.get(field), int | Decimal))

    return f"{total('replicas_ready')}/{total('replicas_desired')}"


def fleet(items: list[Json]) -> str:
    rows = [
        (
            item["endpoint_name"],
            status_of(item).get("state", "-"),
            _ready(regions_of(item).values()),
            ",".join(regions_of(item)),
            status_of(item).get("revision"),
            safe(status_of(item).get("message"))[:100],
        )
        for item in items
    ]
    return table(("NAME", "STATE", "READY", "REGIONS", "REVISION", "MESSAGE"), rows)


def headline(item: Json) -> str:
    status = status_of(item)
    state = _coloured(safe(status.get("state", "no status yet")))
    return f"{safe(item['endpoint_name'])}: {state}  {safe(status.get('message'))}"


def endpoint(item: Json) -> str:
    def place(region: str, one: Json) -> str:
        clusters = [str(id) for id in (one.get("cluster"), one.get("moving_to")) if id]
        return region if clusters in ([], [region]) else f"{region} ({' to '.join(clusters)})"

    def canary(one: Json) -> str:
        held = as_map(one.get("canary"))
        return f"{held.get('revision')} at {held.get('weight')}%" if held else "-"

    rows = [
        (
            place(region, one),
            one.get("state"),
            _ready([one]),
            one.get("revision"),
            canary(one),
            one.get("error") or one.get("endpoint_url"),
        )
        for region, one in regions_of(item).items()
    ]
    head = ("REGION", "STATE", "READY", "REVISION", "CANARY", "URL OR ERROR")
    checked = {region: checks for region, one in regions_of(item).items() if (checks := as_map(one.get("checks")))}
    notes = [
        safe(f"checks of {one.get('revision')} in {region}: {one.get('message') or one.get('outcome')}")
        for region, one in checked.items()
    ]
    return "\n".join([headline(item), *([table(head, rows)] if rows else []), *notes])


@contextmanager
def progress() -> Iterator[Callable[[Json], None]]:
    """Redraws on a terminal, and prints each new line, with its time, in a pipe. Both go to standard error."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner = Spinner("dots")
        with Live(spinner, console=Console(stderr=True), transient=True):
            yield lambda item: spinner.update(text=Text.from_ansi(endpoint(item)))
        return
    seen: set[str] = set()

    def line(item: Json) -> None:
        status = status_of(item)
        rollout = as_map(status.get("rollout"))
        stepping = rollout.get("wave") and rollout.get("phase") in (
            "progressing",
            "baking",
            "awaiting_approval",
            "paused",
        )
        text = headline(item) + (safe(f" (step {rollout.get('step')}, {rollout.get('weight')}%)") if stepping else "")
        # The outcome is printed by the caller.
        if text not in seen and not is_over(item, status):
            seen.add(text)
            click.echo(f"{time.strftime('%H:%M:%S')} {text}", err=True)

    yield line
