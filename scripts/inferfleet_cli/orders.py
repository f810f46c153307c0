"""Commands that keep endpoints out of a cluster, or take them out."""

import sys
from collections import Counter
from typing import TYPE_CHECKING

import click

from inferfleet_cli import options
from inferfleet_cli.cluster import cluster
from inferfleet_cli.options import Connect

if TYPE_CHECKING:
    from inferfleet.model.api.moves import Move, Order

_ORDERS: "dict[Order, str]" = {
    "cordon": "Place nothing new in a cluster.",
    "uncordon": "End a cordon, a drain or an evacuation. An evacuated region gets its replicas back.",
    "drain": "Move placed endpoints away, new before old, and list what stays.",
}


def _destination(move: "Move") -> str:
    return ", ".join(f"{cluster} +{count}" for cluster, count in move.to.items()) or "-"


def _table(moves: "list[Move]") -> str:
    from inferfleet_cli import show

    rows = [
        (one.endpoint, one.replicas, "stays" if one.remains else "moves", _destination(one), one.note) for one in moves
    ]
    return show.table(("ENDPOINT", "REPLICAS", "PLAN", "TO", "NOTE"), rows) if rows else "No endpoint is there."


def _add_order(what: "Order", text: str) -> None:
    @cluster.command(what, help=text)
    @click.argument("name", metavar="ID")
    @options.output
    @options.connected
    def order(connect: Connect, name: str, output: str) -> None:
        from inferfleet.client import clusters
        from inferfleet_cli import show

        moves = clusters.plan_order(connect(), name, what) if what == "drain" else []
        after = clusters.order(connect(), name, what)
        lines = [f"{after.id}: {after.health}, {'takes' if after.enabled else 'takes no'} new placements"]
        lines += [_table(moves)] if moves else []
        if any(move.remains for move in moves):
            lines.append(f"`inferfleet cluster evacuate {after.id}` moves endpoints with target_regions too.")
        result = after.model_dump(mode="json", exclude={"inventory"}) | {"moves": [one.model_dump() for one in moves]}
        show.emit(output, result, lambda: "\n".join(lines))


for _what, _text in _ORDERS.items():
    _add_order(_what, _text)


@cluster.command()
@click.argument("name", metavar="ID")
@click.option("--dry-run", is_flag=True, help="Only show the plan.")
@options.yes
@click.option("--wait/--no-wait", default=True, help="Show progress until the moves are over. They go on without it.")
@options.timeout
@options.output
@options.connected
def evacuate(
    connect: Connect, name: str, dry_run: bool, yes: bool, wait: bool, timeout: float | None, output: str
) -> None:
    """Move every endpoint off a cluster, new before old; exit with 1 if one cannot move."""
    from inferfleet.client import clusters
    from inferfleet_cli import show

    client = connect()
    name = clusters.cluster_id(client, name)
    moves = {move.endpoint: move for move in clusters.plan_order(client, name, "evacuate")}
    click.echo(_table(list(moves.values())), err=output != "text")
    if not dry_run:
        options.confirm(f"Evacuate {name}?", yes=yes)
        clusters.order(client, name, "evacuate")
        for move in clusters.follow(client, name, list(moves.values()), timeout) if wait else ():
            moves[move.endpoint] = move
            done, note = sum(one.stage == "moved" for one in moves.values()), f": {move.note}" if move.note else ""
            click.echo(show.safe(f"{done}/{len(moves)} {move.endpoint} {move.stage}{note}"), err=True)
    stages, remaining = Counter(move.stage for move in moves.values()), [one for one in moves.values() if one.remains]
    tally = ", ".join(f"{count} {stage}" for stage, count in stages.items()) or "empty"
    lines = ["Nothing was changed." if dry_run else f"{name}: {tally}. `inferfleet cluster uncordon {name}` ends this."]
    lines += [show.safe(f"{move.endpoint} cannot move: {move.note}") for move in remaining]
    show.emit(
        output, {"cluster": name, "moves": [one.model_dump() for one in moves.values()]}, lambda: "\n".join(lines)
    )
    if remaining:
        sys.exit(1)


COMMANDS: list[click.Command] = []
