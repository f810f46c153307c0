"""Commands that change an endpoint without a file."""

from typing import Any

import click

from inferfleet_cli import options
from inferfleet_cli.options import Connect


def _variables(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str] | None:
    if any("=" not in pair for pair in pairs):
        raise click.BadParameter("give each as NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs) or None


_model = click.option("--model", "model_source", help="A Hugging Face id, or s3://bucket/prefix.")
_env = click.option(
    "-e", "--env", metavar="NAME=VALUE", multiple=True, callback=_variables, help="A variable. Others are kept."
)
_args = click.option(
    "--arg",
    "args",
    multiple=True,
    callback=lambda context, option, words: list(words) or None,
    help="One argument of the engine, such as --arg=--max-model-len=8192. Together they replace the old ones.",
)


@click.command()
@click.argument("name")
@click.option("-i", "--image", help="The serving container's image. A new endpoint needs it.")
@options.regions("Where to serve. A new endpoint needs it.")
@click.option("-r", "--replicas", type=int, help="Pods in each region.")
@click.option("--gpus", "gpu_count", type=int, help="Devices per pod.")
@click.option("--gpu-type", help="An instance type to prefer.")
@click.option("--capacity-type", help="The kind of node to require, such as spot.")
@_model
@_env
@_args
@click.option("--port", type=int, help="The serving port.")
@click.option("--framework", help="The engine preset, if the image's name does not tell.")
@click.option("-n", "--namespace", help="One of the allowed namespaces.")
@options.waiting
@options.changing
def deploy(connect: Connect, name: str, wait: bool, timeout: float | None, output: str, **fields: Any) -> None:
    """Create an endpoint; or change what is given of one, and start it if it is stopped."""
    from inferfleet.client import changes
    from inferfleet_cli.outcome import report

    report(connect(), [changes.deploy(connect(), name, **fields)], wait=wait, timeout=timeout, output=output)


@click.command("set-image")
@click.argument("name")
@click.argument("image")
@options.waiting
@options.changing
def set_image(connect: Connect, name: str, image: str, **how: Any) -> None:
    """Roll out another image."""
    from inferfleet.client import changes
    from inferfleet_cli.outcome import report

    report(connect(), [changes.set_image(connect(), name, image)], **how)


@click.command()
@click.argument("name")
@click.option("-i", "--image", help="The canary's image.")
@click.option("-w", "--weight", type=float, help="Its percentage of traffic. 10 for a new canary.")
@click.option("-r", "--replicas", type=int, help="Its pods. By default, as many as the weight needs.")
@_model
@_env
@_args
@click.option("--remove", is_flag=True, help="Take the canary away. `rollout promote` keeps it instead.")
@options.waiting
@options.changing
def canary(
    connect: Connect, name: str, remove: bool, wait: bool, timeout: float | None, output: str, **fields: Any
) -> None:
    """Hold a second revision at a share of the traffic, change it, or remove it."""
    from inferfleet.client import changes
    from inferfleet_cli.outcome import report

    if remove == any(value is not None for value in fields.values()):
        raise click.UsageError("give either what to set, such as --image or --weight, or --remove")
    written = changes.remove_canary(connect(), name) if remove else changes.set_canary(connect(), name, **fields)
    report(connect(), [written], wait=wait, timeout=timeout, output=output)


COMMANDS = [deploy, set_image, canary]
