"""What happened to an endpoint, from the state table, which keeps it for 30 days."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from inferfleet.client.endpoints import Client
from inferfleet.client.errors import NotFoundError
from inferfleet.model.base import Json

POLL_SECONDS = 0.5
# A batch is filed under the time at which its decision began, so it can appear behind one that is already read.
LOOK_BACK_SECONDS = 30


@dataclass(frozen=True)
class Happening:
    event_id: str
    """The event has this id on the event bus too."""
    at: str
    endpoint: str
    type: str
    request_id: str | None
    detail: Json


def events(client: Client, name: str, *, since: float = 0, follow: bool = False) -> Iterator[Happening]:
    """Yields events from the epoch time `since`, oldest first. With `follow` it never ends."""
    if client.find(name) is None and not (name and client.state.endpoint(name).version):
        raise NotFoundError(f"there is no endpoint {name}, and none was deleted in the last 30 days")
    seen: set[str] = set()
    while True:
        batches = dict(client.state.event_batches(name, since))
        for order, batch in batches.items():
            at = datetime.fromtimestamp(batch.at, UTC).isoformat(timespec="milliseconds")
            for index, event in enumerate([] if order in seen else batch.events):
                yield Happening(f"{order}-{index}", at, name, event.type.value, batch.request_id, event.detail)
            since = max(since, batch.at - LOOK_BACK_SECONDS)
        if not follow:
            return
        seen = set(batches)
        time.sleep(POLL_SECONDS)
