"""Shell completion."""

import contextlib
import threading
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# A prompt must not hang on a network that is down.
PATIENCE_SECONDS = 4


class _EndpointName(click.types.StringParamType):
    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        from inferfleet.client import Client

        where: Any = {key: ctx.params.get(key) for key in ("installation", "region", "table")}
        names: list[str] = []

        def look() -> None:
            # Whatever goes wrong, an error in the middle of the command line helps no one.
            with contextlib.suppress(Exception):
                names.extend(item["endpoint_name"] for item in Client(**where).list())

        thread = threading.Thread(target=look, daemon=True)
        thread.start()
        thread.join(PATIENCE_SECONDS)
        # Anyone who writes items chooses these names, and a shell would paste them into its command line unquoted.
        harmless = [name for name in names if name.isascii() and name.replace("-", "").isalnum()]
        return [CompletionItem(name) for name in harmless if name.startswith(incomplete)]


def complete_names(command: click.Command) -> None:
    """Makes every NAME argument under the command complete to the endpoints' names."""
    for parameter in command.params:
        if isinstance(parameter, click.Argument) and parameter.name in ("name", "names"):
            parameter.type = _EndpointName()
    for child in command.commands.values() if isinstance(command, click.Group) else ():
        complete_names(child)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that completes commands and endpoints' names.

    \b
    bash, in ~/.bashrc:  eval "$(inferfleet completion bash)"
    zsh, in ~/.zshrc:    eval "$(inferfleet completion zsh)"
    fish, once:          inferfleet completion fish > ~/.config/fish/completions/inferfleet.fish
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "inferfleet", "_INFERFLEET_COMPLETE").source())


COMMANDS = [completion]
