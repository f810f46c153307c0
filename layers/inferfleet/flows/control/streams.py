"""Turns a batch of stream records into endpoints to converge."""

import contextlib
from collections.abc import Mapping, Sequence

from aws_lambda_powertools.utilities.data_classes.dynamo_db_stream_event import DynamoDBRecord, DynamoDBRecordEventName

from inferfleet.adapters.store.items import Row
from inferfleet.adapters.store.records import NewerRecordError, unpack
from inferfleet.decide.control.discovery import regions_in
from inferfleet.decide.control.report.item_patch import item_patch
from inferfleet.decide.control.signals import Removed, Signal
from inferfleet.flows.control.converge import TRANSIENT, Control
from inferfleet.model.api.item import KEY, MIRROR, intent_of
from inferfleet.model.base import Json
from inferfleet.model.state.endpoint import Endpoint


def _name(record: DynamoDBRecord, key: str) -> str:
    return str(record["dynamodb"]["Keys"][key]["S"])


def _image(record: DynamoDBRecord, which: str) -> Json:
    """Powertools' own reading of an image fails on numbers that DynamoDB allows."""
    return Row(record["dynamodb"].get(which, {})).item


def _converge(control: Control, records: Sequence[DynamoDBRecord], key: str, signals: Mapping[str, Signal]) -> Json:
    first = {_name(record, key): record["dynamodb"]["SequenceNumber"] for record in reversed(records)}
    # A retry replays all that follows, so a fault that will only recur is left to the resync, which raises the alarm.
    again = [name for name, error in control.converge_all(signals).items() if isinstance(error, TRANSIENT)]
    return {"batchItemFailures": [{"itemIdentifier": first[name]} for name in again]}


def _users_part(item: Json) -> Json:
    return {name: value for name, value in item.items() if name not in MIRROR} | intent_of(item)


def _echoes(control: Control, records: Sequence[DynamoDBRecord]) -> set[str]:
    """The endpoints of which the stream brings only our own status, still up to date. Most records are such."""
    latest, written = {}, set()
    for record in records:
        name, item = _name(record, KEY), _image(record, "NewImage")
        latest[name] = item
        if _users_part(item) != _users_part(_image(record, "OldImage")):
            written.add(name)
    echoes = set()
    for name, row in control.state.endpoint_rows(latest.keys() - written).items():
        with contextlib.suppress(NewerRecordError):
            stored = unpack(Endpoint, row)
            if stored.report.status and item_patch(latest[name], stored) is None:
                echoes.add(name)
    return echoes


def on_item_changes(control: Control, records: Sequence[DynamoDBRecord]) -> Json:
    signals: dict[str, Signal] = {}
    for record in records:
        removed = record.event_name is DynamoDBRecordEventName.REMOVE
        signals[_name(record, KEY)] = (
            Removed(regions_in(_image(record, "OldImage"), "target_regions")) if removed else None
        )
    with contextlib.suppress(*TRANSIENT):
        echoes = _echoes(control, records)
        signals = {name: signal for name, signal in signals.items() if name not in echoes}
    return _converge(control, records, KEY, signals)


def on_reports(control: Control, records: Sequence[DynamoDBRecord]) -> Json:
    return _converge(control, records, "sk", dict.fromkeys(_name(record, "sk") for record in records))
