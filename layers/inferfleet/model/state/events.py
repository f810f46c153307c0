"""Events, as they wait in the state table for the bus."""

from pydantic import BaseModel

from inferfleet.model.api.events import EventType
from inferfleet.model.base import Json


class Event(BaseModel, frozen=True):
    type: EventType
    detail: Json


class EventBatch(BaseModel, frozen=True):
    """The events of one decision. They are stored with it, and the table's stream takes them to the bus."""

    endpoint: str
    at: float
    request_id: str | None
    events: list[Event]
