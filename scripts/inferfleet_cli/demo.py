"""`inferfleet demo`: the product's story, told in a sandbox."""

import os
import shutil
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from inferfleet.client import Client, inference, keys
from inferfleet.model.api.events import EventType
from inferfleet.model.base import Json
from inferfleet.model.kinds import DEPLOYMENT, POD
from inferfleet.model.state.events import Event
from inferfleet_cli import show
from inferfleet_cli.outcome import await_endpoint
from inferfleet_sandbox import control
from inferfleet_sandbox.engine import MODEL
from inferfleet_sandbox.load import Answer, failures, load
from inferfleet_sandbox.remote import Remote, until

NAME, PATH, IMAGE, REGIONS = "llama", "/inference/llama", "vllm/vllm-openai:v0.26", control.DEFAULT_REGIONS
ROLLOUT = {"steps": [{"weight": 10, "hold_seconds": 4}, {"weight": 50, "hold_seconds": 4}]}
PATIENCE_SECONDS = 600


def _chapter(title: str) -> None:
    click.secho(f"\n{title}", bold=True)


def _write(client: Client, expected: str, regions: Sequence[str] = REGIONS, **spec: object) -> Json:
    started = time.monotonic()
    client.apply(
        {"endpoint_name": NAME, "target_regions": list(regions), "spec": {"replicas": 2, **spec}, "rollout": ROLLOUT}
    )
    item = await_endpoint(client, NAME, PATIENCE_SECONDS) or {}
    click.echo(f"{show.endpoint(item)}\n({time.monotonic() - started:.1f} s after the write)")
    if show.status_of(item).get("state") != expected:
        raise click.ClickException(f"the endpoint should have been {expected}")
    return item


def _call(remote: Remote) -> None:
    for region in REGIONS:
        response = remote.complete(region, "", {"model": NAME})
        if response.status != 200:
            raise click.ClickException(f"{region} answered {response.status}")
        image, where = response.headers["x-sim-image"], response.headers["x-inferfleet-region"]
        click.echo(f"At {region}: 200 from {image} in {where}: {response.json()['choices'][0]['text']!r}")


def _tally(counts: Counter[Answer]) -> None:
    click.echo(f"Of {counts.total()} requests meanwhile, {sum(failures(counts).values())} failed.")


def _reached(counts: Counter[Answer], image: str) -> None:
    reached = sum(count for (_, answering, _), count in counts.items() if answering == image)
    click.echo(f"Of {counts.total()} requests meanwhile, {reached} reached it.")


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


def _crash(remote: Remote, region: str) -> None:
    admin = remote.clusters[region]
    for pod in admin.list(POD, NAME):
        admin.patch(
            POD, pod["metadata"]["name"], {"metadata": {"annotations": {"sandbox.inferfleet.io/SIM_CRASH": "1"}}}
        )
    until(lambda: remote.complete(region, PATH).headers["x-inferfleet-region"] != region)


def _story(client: Client, remote: Remote) -> None:
    _chapter("One item deploys a model to three regions")
    _write(client, "HEALTHY", image=f"{IMAGE}.0")
    _chapter("Callers name the model and give a key, at any region's /v1")
    click.echo(f"Without a key: {remote.complete(REGIONS[0], PATH, headers={}).json()['error']['message']}")
    _call(remote)
    _chapter("A good update goes out in waves, behind a canary, under load")
    with load(remote, PATH, REGIONS) as counts:
        _write(client, "HEALTHY", image=f"{IMAGE}.1")
    _tally(counts)
    _chapter("An update that answers nonsense with a 200 is rolled back before any request reaches it")
    with load(remote, PATH, REGIONS) as counts:
        _write(client, "DEPLOY_FAILED", image=f"{IMAGE}.2", env={"SIM_GARBAGE": 1})
    _reached(counts, f"{IMAGE}.2")
    _chapter("An update that fails only some requests is caught by its canary, while the router retries them")
    with load(remote, PATH, REGIONS) as counts:
        _write(client, "DEPLOY_FAILED", image=f"{IMAGE}.3", env={"SIM_ERROR_RATE": 0.2})
    _tally(counts)
    _call(remote)
    _chapter("Someone edits a cluster by hand")
    _meddle(client, remote)
    _chapter("Every pod of one region dies")
    with load(remote, PATH, REGIONS) as counts:
        _crash(remote, REGIONS[2])
    _tally(counts)
    _call(remote)


def _story_on_vllm(client: Client, remote: Remote) -> None:
    """Each real server takes 2 GB and a core, so there is one replica in one region."""

    def write(expected: str, patch: int, **spec: object) -> None:
        _write(client, expected, REGIONS[:1], image=f"{IMAGE}.{patch}", model_source=MODEL, replicas=1, **spec)

    _chapter("One item deploys a real model on real vLLM")
    write("HEALTHY", 0)
    question = "Why is the sky blue?"
    url, headers = remote.gateway_url(REGIONS[0]), {"Authorization": f"Bearer {remote.key}"}
    answer = inference.ask(url, inference.completion(question, model=NAME), headers=headers)
    click.echo(f"{question} {''.join(answer.text())}")
    _chapter("An update that loads one tensor as zeros is rolled back before any request reaches it")
    with load(remote, PATH, REGIONS[:1], per_second=0.5) as counts:
        write("DEPLOY_FAILED", 1, env={"SIM_ZERO_TENSOR": "model.layers.20.mlp.down_proj.weight"})
    _reached(counts, f"{IMAGE}.1")
    _chapter("An update that only rounds the weights to 8 bits ships")
    write("HEALTHY", 2, env={"SIM_ROUND_BITS": 8})


def run(engine: control.Engine) -> None:
    directory = Path(tempfile.mkdtemp(prefix="inferfleet-demo-"))
    story, regions = (_story_on_vllm, REGIONS[:1]) if engine == "vllm" else (_story, REGIONS)
    _chapter("Starting a Kubernetes control plane for each region, and an AWS emulator with the real stacks on it")
    failed = False
    try:
        control.up(directory, regions, overrides={"router": True}, progress=click.echo, engine=engine)
        env = (remote := Remote(directory)).environment()
        os.environ.clear()
        os.environ.update(env)
        remote.key = keys.create(client := Client(author="demo"), "demo").key
        story(client, remote)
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
