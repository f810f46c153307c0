"""Options that several commands share."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from inferfleet.client import Client

Command = Callable[..., None]
Connect = Callable[[], "Client"]

_WHERE = {
    "installation": "The installation, if the region has several.",
    "region": "The installation's home region. By default the AWS profile's.",
    "table": "The endpoints table, if the settings name an existing one.",
    "state_table": "The state table, likewise.",
}


def connected(command: Command) -> Command:
    """Gives the command `connect`, which makes a client when it is first called."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        where = {name: arguments.pop(name) for name in _WHERE}

        @functools.cache
        def connect() -> "Client":
            from inferfleet.client import Client

            return Client(**where)

        command(connect, **arguments)

    decorated: Command = run
    for name, text in reversed(_WHERE.items()):
        flag = f"--{name.replace('_', '-')}"
        decorated = click.option(flag, envvar=f"INFERFLEET_{name.upper()}", show_envvar=True, help=text)(decorated)
    return decorated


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
    help="A YAML or JSON file, a directory of them, or - for standard input.",
)


def regions(text: str) -> Callable[[Command], Command]:
    """Makes the `--regions` option. Its name is plural because `--region` is the installation's home."""

    def split(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
        return list(dict.fromkeys(" ".join(given).lower().replace(",", " ").split()))

    return click.option("--regions", "--in", "regions", metavar="A,B", multiple=True, callback=split, help=text)


def waiting(command: Command) -> Command:
    wait = click.option("--wait", is_flag=True, help="Show progress until it is done; exit with 1 if it fails.")
    return wait(timeout(output(command)))
