"""Reports writes, and waits for what comes of them."""

import time
from dataclasses import asdict
from typing import Literal

import click

from inferfleet.client import Client, Written
from inferfleet.client.endpoints import SUMMARY
from inferfleet.model.base import Json
from inferfleet_cli import show

Aim = Literal["serve", "delete", "abort"]


def summary(item: Json) -> Json:
    return {name: item.get(name) for name in SUMMARY}


def await_endpoint(client: Client, name: str, timeout: float | None) -> Json | None:
    with show.progress() as on_change:
        return client.wait(name, timeout, on_change)


def _has_failed(item: Json | None, aim: Aim) -> bool:
    if item is None or aim == "delete":
        return (item is None) != (aim == "delete")
    return aim != "abort" and show.status_of(item).get("state") == "DEPLOY_FAILED"


def report(
    client: Client, writes: list[Written], aim: Aim = "serve", *, wait: bool, timeout: float | None, output: str
) -> None:
    """One write prints one object, and several a list."""
    results, texts, failed = [], [], False
    deadline = timeout and time.monotonic() + timeout
    for written in writes:
        result, name = {key: value for key, value in asdict(written).items() if value}, written.endpoint_name
        if written.starts:
            click.echo(
                f"{show.safe(name)} was stopped, and starts; `desired_state: stopped` would keep it so", err=True
            )
        text = f"{show.safe(name)} {'is being deleted' if aim == 'delete' else written.result}"
        if wait:
            item = await_endpoint(client, name, deadline and max(deadline - time.monotonic(), 0.5))
            failed |= _has_failed(item, aim)
            result |= summary(item) if item else {"result": "deleted"}
            text = show.endpoint(item) if item else f"{show.safe(name)} deleted"
        results.append(result)
        texts.append(text)
    show.emit(output, results[0] if len(results) == 1 else results, lambda: "\n".join(texts))
    if failed:
        raise click.exceptions.Exit(1)
