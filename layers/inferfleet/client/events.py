"""What happened to an endpoint or the fleet, from the state table, which keeps it for 30 days."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import chain

from inferfleet.client.endpoints import Client
from inferfleet.client.errors import NotFoundError
from inferfleet.model.base import Json
from inferfleet.model.state.events import EventBatch

POLL_SECONDS, FLEET_POLL_SECONDS = 0.5, 5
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


def _batches(client: Client, name: str, since: float) -> list[tuple[str, EventBatch]]:
    return list(client.state.event_batches(name, since))


def events(client: Client, name: str | None = None, *, since: float = 0, follow: bool = False) -> Iterator[Happening]:
    """Yields an endpoint's events, or the fleet's, from the epoch time `since`, oldest first. `follow` never ends."""
    if name is not None and client.find(name) is None and not (name and client.state.endpoint(name).version):
        raise NotFoundError(f"there is no endpoint {name}, and none was deleted in the last 30 days")
    seen: dict[tuple[str, str], float] = {}
    known: Json = {}
    while True:
        # Events are stored with their endpoint's record, so only one whose record has changed can have new ones.
        records = client.state.endpoint_rows() if name is None else {name: {"at": time.time()}}
        changed, known = [one for one, row in records.items() if known.get(one) != row], records
        with ThreadPoolExecutor(16) as pool:
            found = list(chain.from_iterable(pool.map(partial(_batches, client, since=since), changed)))
        for order, batch in sorted(found, key=lambda pair: pair[0]):
            at = datetime.fromtimestamp(batch.at, UTC).isoformat(timespec="milliseconds")
            for index, event in enumerate([] if (batch.endpoint, order) in seen else batch.events):
                yield Happening(
                    f"{order}-{index}", at, batch.endpoint, event.type.value, batch.request_id, event.detail
                )
            seen[batch.endpoint, order], since = batch.at, max(since, batch.at - LOOK_BACK_SECONDS)
        if not follow:
            return
        seen = {key: at for key, at in seen.items() if at >= since - 1}
        time.sleep(FLEET_POLL_SECONDS if name is None else POLL_SECONDS)
