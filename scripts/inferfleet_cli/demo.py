"""`inferfleet demo`: the product's story, told in a sandbox."""

import os
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from inferfleet.client import Client
from inferfleet.model.api.events import EventType
from inferfleet.model.base import Json
from inferfleet.model.kinds import DEPLOYMENT
from inferfleet.model.state.events import Event
from inferfleet_cli import show
from inferfleet_cli.outcome import await_endpoint
from inferfleet_sandbox import control
from inferfleet_sandbox.load import Answer, failures, load
from inferfleet_sandbox.remote import Remote, until

NAME, PATH, IMAGE, REGIONS = "llama", "/inference/llama", "vllm/vllm-openai:v0.26", control.DEFAULT_REGIONS
ROLLOUT = {"steps": [{"weight": 10, "hold_seconds": 4}, {"weight": 50, "hold_seconds": 4}]}
PATIENCE_SECONDS = 120


def _chapter(title: str) -> None:
    click.secho(f"\n{title}", bold=True)


def _write(client: Client, expected: str, **spec: object) -> Json:
    started = time.monotonic()
    client.apply(
        {"endpoint_name": NAME, "target_regions": list(REGIONS), "spec": {"replicas": 2, **spec}, "rollout": ROLLOUT}
    )
    item = await_endpoint(client, NAME, PATIENCE_SECONDS) or {}
    click.echo(f"{show.endpoint(item)}\n({time.monotonic() - started:.1f} s after the write)")
    if show.status_of(item).get("state") != expected:
        raise click.ClickException(f"the endpoint should have been {expected}")
    return item


def _call(remote: Remote) -> None:
    for region in REGIONS:
        response = remote.complete(region, PATH)
        if response.status != 200:
            raise click.ClickException(f"{region} answered {response.status}")
        click.echo(f"{region}: 200 from {response.headers['x-sim-image']}: {response.json()['choices'][0]['text']!r}")


def _tally(counts: Counter[Answer]) -> None:
    failed = failures(counts)
    where = f", all in {', '.join(sorted({region for region, _, _ in failed}))}" if failed else ""
    click.echo(f"Of {counts.total()} requests meanwhile, {sum(failed.values())} failed{where}.")


def _meddle(client: Client, remote: Remote) -> None:
    admin, started = remote.clusters[REGIONS[1]], time.monotonic()
    name = admin.list(DEPLOYMENT, NAME)[0]["metadata"]["name"]
    admin.patch(DEPLOYMENT, name, {"spec": {"replicas": 5}}, manager="kubectl-scale")
    click.echo(f"In {REGIONS[1]}: kubectl scale deployment {name} --replicas 5")

    def drift() -> list[Event]:
        batches = client.state.event_batches(NAME, since=0)
        return [event for _, batch in batches for event in batch.events if event.type is EventType.DRIFT]

    found = until(drift, every=0.2)
    click.echo("Found: {object}: {field} was {change} by {manager}".format(**found[0].detail))
    until(lambda: admin.list(DEPLOYMENT, NAME)[0]["spec"]["replicas"] == 2)
    click.echo(f"Back at 2 replicas, {time.monotonic() - started:.1f} s after the edit.")


def _story(remote: Remote) -> None:
    env = remote.environment()
    os.environ.clear()
    os.environ.update(env)
    client = Client(author="demo")
    _chapter("One item deploys a model to three regions")
    _write(client, "HEALTHY", image=f"{IMAGE}.0")
    _call(remote)
    _chapter("A good update goes out in waves, behind a canary, under load")
    with load(remote, PATH, REGIONS) as counts:
        _write(client, "HEALTHY", image=f"{IMAGE}.1")
    _tally(counts)
    _chapter("An update that fails half of its requests is caught and rolled back")
    with load(remote, PATH, REGIONS) as counts:
        _write(client, "DEPLOY_FAILED", image=f"{IMAGE}.2", env={"SIM_ERROR_RATE": 0.5})
    _tally(counts)
    _call(remote)
    _chapter("Someone edits a cluster by hand")
    _meddle(client, remote)


def run() -> None:
    directory = Path(tempfile.mkdtemp(prefix="inferfleet-demo-"))
    _chapter("Starting three Kubernetes control planes and an AWS emulator, with the real stacks on it")
    failed = False
    try:
        control.up(directory, progress=click.echo)
        _story(Remote(directory))
    except Exception:
        failed = True
        raise
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        _chapter("Cleaning up")
        control.down(directory)
        if failed:
            click.echo(f"The logs are in {directory}")
        else:
            shutil.rmtree(directory)
