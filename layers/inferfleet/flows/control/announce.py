"""Takes stored events to the event bus, at least once and in each endpoint's order.

Lambda repeats a batch from its first unsent record until it succeeds, and the shard waits meanwhile. So what can
never be sent is logged and skipped.
"""

import json
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from aws_lambda_powertools.utilities.data_classes.dynamo_db_stream_event import DynamoDBRecord
from botocore.exceptions import BotoCoreError, ClientError

from inferfleet.adapters.aws.metrics import publish
from inferfleet.adapters.log import log_error, logger
from inferfleet.adapters.store.records import unpack
from inferfleet.model.api.events import EventType
from inferfleet.model.base import Json
from inferfleet.model.resources import EVENT_SOURCE, Metric, Resources
from inferfleet.model.state.events import EventBatch

ENTRIES_PER_CALL = 10
# No reinstall is this quick.
RECENT_SECONDS = 60
# PutEvents takes 256 KB, of which some is needed for the fields beside the details.
DETAIL_BYTES_PER_CALL = 250_000
# These codes blame the event itself. Any other may pass, or be repaired by a person.
_NEVER_ACCEPTED = ("InvalidArgument", "MalformedDetail")
# The key is an event's type and, for a rollout, its phase.
_COUNTED = {
    (EventType.ROLLOUT, "completed"): Metric.ROLLOUTS_COMPLETED,
    (EventType.ROLLOUT, "rolled_back"): Metric.ROLLOUTS_FAILED,
    (EventType.DRIFT, None): Metric.DRIFT_FINDINGS,
}


@dataclass(frozen=True)
class _Announcement:
    sequence: str
    batch: EventBatch
    entry: Json
    metric: Metric | None


def _announcements(record: DynamoDBRecord, resources: Resources) -> list[_Announcement]:
    assert record.dynamodb
    image, found = record.dynamodb["NewImage"], []
    batch = unpack(EventBatch, image)
    common = {
        "request_id": batch.request_id,
        "installation": resources.settings.installation,
        "endpoint": batch.endpoint,
    }
    for index, event in enumerate(batch.events):
        detail = json.dumps(event.detail | common | {"event_id": f"{image['sk']['S']}-{index}"})
        if len(detail) > DETAIL_BYTES_PER_CALL:
            logger.error("skipped an event that is too large", endpoint=batch.endpoint, event=event.type)
            continue
        entry = {"EventBusName": resources.event_bus, "Source": EVENT_SOURCE, "Time": batch.at}
        entry |= {"DetailType": event.type, "Detail": detail}
        metric = _COUNTED.get((event.type, event.detail.get("phase")))
        found.append(_Announcement(str(record.dynamodb.sequence_number), batch, entry, metric))
    return found


def _next_call(queues: Iterable[deque[_Announcement]]) -> list[deque[_Announcement]]:
    """EventBridge goes on past an entry that fails, so a call holds only the oldest event of each endpoint."""
    chosen, size = list[deque[_Announcement]](), 0
    for queue in filter(None, queues):
        size += len(queue[0].entry["Detail"])
        if size > DETAIL_BYTES_PER_CALL or len(chosen) == ENTRIES_PER_CALL:
            break
        chosen.append(queue)
    return chosen


def _send(events: Any, queues: list[deque[_Announcement]]) -> bool:
    """Sends the head of each queue, and removes those that are done with. Returns whether all are."""
    try:
        results = events.put_events(Entries=[queue[0].entry for queue in queues])["Entries"]
    except (BotoCoreError, ClientError) as error:
        log_error("could not announce; Lambda will retry", error)
        return False
    complete = True
    for queue, result in zip(queues, results, strict=True):
        batch, code = queue[0].batch, result.get("ErrorCode")
        about = {"endpoint": batch.endpoint, "request_id": batch.request_id, "event": queue[0].entry["DetailType"]}
        if code and code not in _NEVER_ACCEPTED:
            logger.error("could not announce; Lambda will retry", cause=code, **about)
            complete = False
            continue
        queue.popleft()
        if code:
            logger.error("skipped an event that the bus refuses", cause=code, **about)
        else:
            logger.info("announced", **about)
    return complete


def announce(
    events: Any, resources: Resources, records: Iterable[DynamoDBRecord], installed_at: Callable[[], float] = float
) -> Json:
    """A reinstall reads the last day of the stream again. What is from before `installed_at` has been sent."""
    everything: list[_Announcement] = []
    for record in records:
        try:
            everything += _announcements(record, resources)
        except Exception as error:
            log_error("skipped a record that cannot be read", error, key=record.dynamodb and record.dynamodb.keys)
    recent = time.time() - RECENT_SECONDS
    everything = [one for one in everything if one.batch.at > recent or one.batch.at > installed_at()]
    queues: dict[str, deque[_Announcement]] = defaultdict(deque)
    for one in everything:
        queues[one.batch.endpoint].append(one)
    while (call := _next_call(queues.values())) and _send(events, call):
        pass
    unsent = min((queue[0].sequence for queue in queues.values() if queue), key=int, default=None)
    # Records from the first unsent one onwards will come again, and are counted then.
    done = (one for one in everything if unsent is None or int(one.sequence) < int(unsent))
    publish(resources.settings.installation, [(one.metric, 1) for one in done if one.metric])
    return {"batchItemFailures": [] if unsent is None else [{"itemIdentifier": unsent}]}
