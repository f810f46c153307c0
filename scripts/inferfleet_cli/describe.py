"""Commands that show what an endpoint is and does."""

import re
import sys
import time
from pathlib import Path
from typing import Any

import click

from inferfleet_cli import options
from inferfleet_cli.options import Connect

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@click.command()
@click.argument("name")
@options.output
@options.connected
def get(connect: Connect, name: str, output: str) -> None:
    """Print an endpoint's item, in a form that `apply` takes back."""
    from inferfleet.client.documents import in_order
    from inferfleet_cli import show

    show.emit("json" if output == "json" else "yaml", in_order(connect().get(name)), str)


@click.command()
@click.argument("name")
@click.option(
    "--for",
    "condition",
    default="done",
    show_default=True,
    help="done (HEALTHY, STOPPED or gone), deleted, a state such as healthy, or a phase such as awaiting_approval.",
)
@options.timeout
@options.output
@options.connected
def wait(connect: Connect, name: str, condition: str, timeout: float | None, output: str) -> None:
    """Wait for an endpoint's last write; exit with 1 if it fails first."""
    from inferfleet.client.waiting import wait_for
    from inferfleet_cli import show
    from inferfleet_cli.outcome import summary

    with show.progress() as on_change:
        item = wait_for(connect(), name, condition, timeout, on_change)
    result = summary(item) if item else {"endpoint_name": name, "result": "deleted"}
    show.emit(output, result, lambda: show.endpoint(item) if item else f"{show.safe(name)} deleted")


def _ago(context: click.Context, option: click.Parameter, text: str | None) -> float:
    if text is None:
        return 0
    if not (found := re.fullmatch(r"([0-9]{1,9})([smhd])", text)):
        raise click.BadParameter("give a time such as 90s, 15m, 2h or 7d")
    return time.time() - int(found[1]) * _UNITS[found[2]]


def _gist(detail: dict[str, Any]) -> str:
    words = [detail.get(key) for key in ("region", "state", "phase", "action", "object", "field", "change", "revision")]
    text = detail.get("message") or detail.get("error")
    return ": ".join(filter(None, [" ".join(str(word) for word in words if word), text]))


@click.command()
@click.argument("name", required=False)
@click.option("--since", callback=_ago, help="Only the last 90s, 15m, 2h or 7d, say.")
@click.option("-f", "--follow", is_flag=True, help="Go on until interrupted. `-o json` is then one object a line.")
@options.output
@options.connected
def events(connect: Connect, name: str | None, since: float, follow: bool, output: str) -> None:
    """List what happened to an endpoint in the last 30 days, or to the whole fleet in the last hour."""
    from inferfleet.client.events import events as happenings
    from inferfleet_cli import show

    def line(one: dict[str, Any]) -> str:
        return f"{one['at'][:19]}Z  {'' if name else one['endpoint'] + '  '}{one['type']:23} {_gist(one['detail'])}"

    since = since or (0 if name else time.time() - _UNITS["h"])
    found = (vars(one) for one in happenings(connect(), name, since=since, follow=follow))
    show.emit_each(output, found, line, follow)


@click.command()
@click.argument("name")
@options.regions("Only these regions.")
@click.option("--revision", help="Only this revision's pods.")
@click.option("-c", "--container", default="server", show_default=True, help="The container.")
@click.option("--tail", type=click.IntRange(min=0), help="Only each pod's last lines.")
@click.option("-p", "--previous", is_flag=True, help="The run before a container's last restart.")
@click.option("-f", "--follow", is_flag=True, help="Go on, also with new pods. `-o json` is then one object a line.")
@click.option(
    "--kubeconfig",
    "kubeconfigs",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="In place of an EKS token. Contexts are matched to regions by their names and servers.",
)
@click.option("--context", "contexts", multiple=True, help="The context to use, where that is not clear.")
@options.output
@options.connected
def logs(connect: Connect, name: str, output: str, **which: Any) -> None:
    """Print pods' logs, with your own access to the clusters; exit with 1 if some cannot be read."""
    from collections.abc import Iterator

    from inferfleet.client import logs as reader
    from inferfleet_cli import show

    gaps = []

    def lines() -> Iterator[dict[str, Any]]:
        for entry in reader.logs(connect(), name, **which):
            if isinstance(entry, reader.Line):
                yield vars(entry)
            else:
                gaps.append(entry)
                click.echo(show.safe(f"{entry.region}: {entry.message}"), err=True)

    show.emit_each(output, lines(), lambda one: "{region} {pod} {text}".format(**one), which["follow"])
    if gaps:
        sys.exit(1)


COMMANDS = [get, wait, events, logs]
