"""Commands for the keys that callers give to the router."""

import re
import sys
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from inferfleet_cli import options
from inferfleet_cli.options import Connect

if TYPE_CHECKING:
    from inferfleet.client.keys import KeyChange

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def _expiry(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if found := re.fullmatch(r"(\d{1,9})\s*([smhdw])", text.strip().lower()):
        return time.time() + int(found[1]) * _SECONDS[found[2]]
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise click.BadParameter("give a time from now, such as 90d or 12h, or a date, such as 2030-06-30") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _when(seconds: float | None) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%MZ") if seconds else "-"


def _warn(change: "KeyChange", meanwhile: str) -> None:
    if change.unconfirmed:
        regions = ", ".join(change.unconfirmed)
        click.echo(f"Not confirmed in {regions}, where {meanwhile} until the cluster can be reached.", err=True)


@click.group()
def keys() -> None:
    """Create, list and revoke callers' keys."""


@keys.command()
@click.argument("key_name", metavar="NAME")
@click.option(
    "--models",
    "--model",
    "models",
    metavar="A,B",
    multiple=True,
    help="The models that it may use; `*` stands for any text. By default all.",
)
@click.option(
    "--expires", callback=_expiry, help="From now, such as 90d or 12h; or a date and time, by default in UTC."
)
@click.option(
    "--requests-per-minute", "--rpm", "requests", type=click.IntRange(min=1), help="Its limit in each region."
)
@click.option("--tokens-per-minute", "--tpm", "tokens", type=click.IntRange(min=1), help="Its limit in each region.")
@options.connected
def create(
    connect: Connect,
    key_name: str,
    models: tuple[str, ...],
    expires: float | None,
    requests: int | None,
    tokens: int | None,
) -> None:
    """Print a new key. Only its hash is stored, so it cannot be shown again."""
    from inferfleet.client import keys

    named = " ".join(models).replace(",", " ").split()
    if models and not named:
        raise click.BadParameter("is empty, which would allow every model", param_hint="--models")
    made = keys.create(
        connect(), key_name, models=named, expires_at=expires, requests_per_minute=requests, tokens_per_minute=tokens
    )
    click.echo(made.key)
    _warn(made, "it is refused")
    if not made.required:
        click.echo("Keys are asked for only while the setting `router` is on, with authentication by keys.", err=True)


@keys.command("list")
@options.output
@options.connected
def list_keys(connect: Connect, output: str) -> None:
    """List the keys, by name."""
    from inferfleet.client import keys
    from inferfleet_cli import show

    found = keys.keys(connect())
    head = ("NAME", "STATE", "ENDS IN", "MODELS", "REQUESTS/MIN", "TOKENS/MIN", "CREATED", "EXPIRES")
    rows = [
        (
            one.name,
            one.state,
            one.hint or "-",
            ", ".join(one.policy.models) or ("-" if one.state == "unknown" else "all"),
            str(one.policy.requests_per_minute or "-"),
            str(one.policy.tokens_per_minute or "-"),
            _when(one.created_at),
            _when(one.policy.expires_at),
        )
        for one in found
    ]
    show.emit(output, [one.model_dump(mode="json") for one in found], lambda: show.table(head, rows))


@keys.command()
@click.argument("key_name", metavar="NAME")
@options.connected
def revoke(connect: Connect, key_name: str) -> None:
    """Refuse a key from now on; exit with 1 if a region has not confirmed that."""
    from inferfleet.client import keys

    change = keys.revoke(connect(), key_name)
    click.echo(f"{key_name} is revoked")
    _warn(change, "it still works")
    if change.unconfirmed:
        sys.exit(1)


COMMANDS = [keys]
