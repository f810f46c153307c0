"""Takes stored events to the event bus, at least once and in each endpoint's order."""

import json
from typing import Any

from inferfleet.adapters.aws.metrics import publish
from inferfleet.adapters.log import logger
from inferfleet.adapters.store.records import unpack
from inferfleet.model.api.events import EventType
from inferfleet.model.base import Json
from inferfleet.model.resources import EVENT_SOURCE, Metric, Resources
from inferfleet.model.state.events import EventBatch

ENTRIES_PER_CALL = 10
# By event type, and a rollout's phase.
_COUNTED = {
    (EventType.ROLLOUT, "completed"): Metric.ROLLOUTS_COMPLETED,
    (EventType.ROLLOUT, "rolled_back"): Metric.ROLLOUTS_FAILED,
    (EventType.DRIFT, None): Metric.DRIFT_FINDINGS,
}


def announce(events: Any, resources: Resources, records: list[Json]) -> Json:
    entries: list[tuple[str, Json]] = []
    counted: list[tuple[Metric, float]] = []
    for record in records:
        image = record["dynamodb"]["NewImage"]
        batch = unpack(EventBatch, image)
        for index, event in enumerate(batch.events):
            logger.info("announced", endpoint=batch.endpoint, request_id=batch.request_id, event=event.type)
            if metric := _COUNTED.get((event.type, event.detail.get("phase"))):
                counted.append((metric, 1))
            common = {
                "request_id": batch.request_id,
                "installation": resources.settings.installation,
                "endpoint": batch.endpoint,
                "event_id": f"{image['sk']['S']}-{index}",
            }
            entry = {
                "EventBusName": resources.event_bus,
                "Source": EVENT_SOURCE,
                "DetailType": event.type,
                "Time": batch.at,
                "Detail": json.dumps(event.detail | common),
            }
            entries.append((record["dynamodb"]["SequenceNumber"], entry))
    for start in range(0, len(entries), ENTRIES_PER_CALL):
        chunk = entries[start : start + ENTRIES_PER_CALL]
        results = events.put_events(Entries=[entry for _, entry in chunk])["Entries"]
        for (sequence, _), result in zip(chunk, results, strict=True):
            if result.get("ErrorCode"):
                return {"batchItemFailures": [{"itemIdentifier": sequence}]}
    publish(resources.settings.installation, counted)
    return {"batchItemFailures": []}
