"""Options that several commands share."""

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from inferfleet.client import Client

Command = Callable[..., None]
Connect = Callable[[], "Client"]

_WHERE = {
    "installation": "The installation, if the region has several.",
    "home_region": "The installation's home region. By default the AWS profile's.",
    "table": "The endpoints table, if the settings name an existing one.",
    "state_table": "The state table, likewise.",
}


def _connected(command: Command, *aliases: str) -> Command:
    """`aliases` are further names of `--home-region`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        where = {name.removeprefix("home_"): arguments.pop(name) for name in _WHERE}

        @functools.cache
        def connect() -> "Client":
            from inferfleet.client import Client

            return Client(**where)

        command(connect, **arguments)

    decorated: Command = run
    for name, text in reversed(_WHERE.items()):
        flags = [f"--{name.replace('_', '-')}", *aliases * (name == "home_region")]
        variables = list(dict.fromkeys(f"INFERFLEET_{one.upper()}" for one in (name, name.removeprefix("home_"))))
        decorated = click.option(*flags, name, envvar=variables, show_envvar=True, help=text)(decorated)
    return decorated


def connected(command: Command) -> Command:
    """Gives the command `connect`, which makes a client when it is first called."""
    return _connected(command, "--region")


def _no_region(context: click.Context, option: click.Parameter, given: str | None) -> None:
    if given is not None:
        scoped = any("--in" in one.opts for one in context.command.params)
        scope = f"--in {given} acts on that region alone" if scoped else "This command acts on every region"
        raise click.UsageError(f"--region is ambiguous here. {scope}; --home-region says where the installation is.")


def changing(command: Command) -> Command:
    """As `connected`, for a command that changes an endpoint, on which `--region` would read as a scope."""
    return click.option("--region", hidden=True, expose_value=False, callback=_no_region)(_connected(command))


output = click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json", "yaml"], case_sensitive=False),
    default="text",
    help="The format.",
)
timeout = click.option(
    "--timeout", type=click.FloatRange(min=0, min_open=True), help="Seconds to wait. By default, until it is over."
)
files = click.option(
    "-f",
    "--file",
    "paths",
    multiple=True,
    required=True,
    type=click.Path(exists=True, allow_dash=True),
    help="A YAML or JSON file, a directory of them at any depth, or - for standard input.",
)


def regions(text: str) -> Callable[[Command], Command]:
    def split(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
        named = list(dict.fromkeys(" ".join(given).lower().replace(",", " ").split()))
        # A script's empty variable must not turn one region into all.
        if given and not named:
            raise click.BadParameter("names no region")
        return named

    return click.option("--regions", "--in", "regions", metavar="A,B", multiple=True, callback=split, help=text)


def waiting(command: Command) -> Command:
    wait = click.option("--wait", is_flag=True, help="Show progress until it is done; exit with 1 if it fails.")
    return wait(timeout(output(command)))


yes = click.option("-y", "--yes", is_flag=True, help="Do not ask first. Nobody is asked if there is no terminal.")


def on_a_terminal() -> bool:
    return sys.stdin.isatty()


def confirm(question: str, *, yes: bool) -> None:
    if on_a_terminal() and not yes:
        click.confirm(question, abort=True, err=True)


selector = click.option("-l", "--selector", metavar="KEY=VALUE", help="By labels: `team=a,tier!=test`.")
