"""Commands that run inferfleet on this machine."""

import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import click

directory = click.option(
    "--dir", "directory", required=True, type=click.Path(file_okay=False, path_type=Path), help="The sandbox's folder."
)

engine = click.option(
    "--engine",
    type=click.Choice(["stand-in", "vllm"], case_sensitive=False),
    default="stand-in",
    show_default=True,
    help="With vllm, vLLM pods run the real server on the CPU. It installs itself on first use.",
)


@contextmanager
def _sandbox_errors() -> Iterator[None]:
    from inferfleet_sandbox.errors import SandboxError

    # So that `kill` and a closed terminal clean up as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    except SandboxError as error:
        raise click.ClickException(str(error)) from error
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{error}; the sandbox needs inferfleet's `sandbox` extra") from error


@click.group()
def sandbox() -> None:
    """Run AWS and Kubernetes on loopback."""


@sandbox.command()
@directory
@click.option(
    "--regions",
    default="us-east-1,eu-west-1,ap-northeast-1",
    show_default=True,
    help="The first is home. A suffix, as in us-east-1-green, names a further cluster.",
)
@click.option("--gpus", type=click.IntRange(min=0), default=64, show_default=True, help="GPUs per cluster.")
@click.option("--router", is_flag=True, help="Carry requests through the router, which asks for keys.")
@engine
def up(directory: Path, regions: str, gpus: int, router: bool, engine: Literal["stand-in", "vllm"]) -> None:
    """Start a sandbox, and return when it is ready."""
    with _sandbox_errors():
        from inferfleet_sandbox import control

        named = [region.strip().lower() for region in regions.split(",") if region.strip()]
        described = control.up(
            directory,
            named,
            gpus,
            overrides={"router": True} if router else {},
            engine=engine,
            progress=lambda line: click.echo(line, err=True),
        )
    click.echo(f"# Ready: see {directory / 'sandbox.json'}. To reach it:")
    for name, value in (described["env"] | {"KUBECTL": described["kubectl"]}).items():
        click.echo(f"export {name}={shlex.quote(value)}")


@sandbox.command()
@directory
def down(directory: Path) -> None:
    """Stop a sandbox."""
    with _sandbox_errors():
        from inferfleet_sandbox import control

        control.down(directory)


@sandbox.command()
@click.argument("cluster")
@click.argument(
    "state",
    type=click.Choice(["down", "up", "throttle", "hang", "balancer-lags", "balancer-refuses"], case_sensitive=False),
)
@directory
def fault(cluster: str, state: str, directory: Path) -> None:
    """Cut off or slow a cluster's API, or hold its load balancer back. `up` ends either."""
    with _sandbox_errors():
        from inferfleet_sandbox import control

        control.fault(directory, cluster, state)


@sandbox.command()
@click.option(
    "--latency", type=click.IntRange(0, 900), default=0, help="Milliseconds for a round trip between regions."
)
@click.option("--cold", is_flag=True, help="Start a new process for every invocation of a function.")
@click.option("--batches", type=click.IntRange(1, 10), help="A queue's batches that run at once. By default its limit.")
@directory
def aws(latency: int, cold: bool, batches: int | None, directory: Path) -> None:
    """Make AWS slower or busier. With no option it is as it was at the start."""
    with _sandbox_errors():
        from inferfleet_sandbox import control
        from inferfleet_sandbox.aws.calls import CallLog, Faults

        CallLog(control.running(directory).aws).set_faults(Faults(latency=latency / 1000, cold=cold, batches=batches))


@click.command()
@engine
def demo(engine: Literal["stand-in", "vllm"]) -> None:
    """Start a sandbox, show inferfleet at work in three regions, and clean up."""
    with _sandbox_errors():
        from inferfleet_cli.demo import run

        run(engine)


COMMANDS = [sandbox, demo]
