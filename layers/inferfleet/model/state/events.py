"""Events, as they wait in the state table for the bus."""

from inferfleet.model.api.events import EventType
from inferfleet.model.base import Json
from inferfleet.model.state.base import Stored


class Event(Stored):
    type: EventType
    detail: Json


class EventBatch(Stored):
    """The events of one decision. They are stored with it, and the table's stream takes them to the bus."""

    endpoint: str
    at: float
    request_id: str | None
    events: list[Event]

    @property
    def short_lived(self) -> bool:
        return True
