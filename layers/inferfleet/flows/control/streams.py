"""Turns a batch of stream records into endpoints to converge."""

from collections.abc import Callable

from inferfleet.decide.control.plan import Removed, Signal
from inferfleet.flows.control.converge import PASSING, Control
from inferfleet.model.api.item import KEY
from inferfleet.model.base import Json


def _removal(record: Json) -> Removed:
    # Stream records carry binary values as text, so only what a removal needs is read.
    image = record["dynamodb"].get("OldImage", {})
    regions = image.get("target_regions", {})
    names = regions.get("SS") or [entry.get("S", "") for entry in regions.get("L", [])]
    return Removed({"target_regions": names})


def _handle(control: Control, records: list[Json], key: str, signal_of: Callable[[Json], Signal]) -> Json:
    signals: dict[str, Signal] = {}
    first: dict[str, str] = {}
    for record in records:
        name = record["dynamodb"]["Keys"][key]["S"]
        first.setdefault(name, record["dynamodb"]["SequenceNumber"])
        signals[name] = signal_of(record)
    # A retry replays all that follows, so a fault that will only recur is left to the resync, which raises the alarm.
    again = [name for name, error in control.converge_all(signals).items() if isinstance(error, PASSING)]
    return {"batchItemFailures": [{"itemIdentifier": first[name]} for name in again]}


def on_item_changes(control: Control, records: list[Json]) -> Json:
    return _handle(control, records, KEY, lambda record: _removal(record) if record["eventName"] == "REMOVE" else None)


def on_reports(control: Control, records: list[Json]) -> Json:
    return _handle(control, records, "sk", lambda record: None)
