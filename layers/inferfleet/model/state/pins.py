"""What a `model_source` was pinned to."""

from pydantic import BaseModel

from inferfleet.model.failure import Failure
from inferfleet.model.names import digest


class PinRequest(BaseModel, frozen=True):
    source: str
    files: list[str]
    refresh: str | None

    @property
    def key(self) -> str:
        return digest([self.source, self.files, self.refresh])


class Pin(BaseModel, frozen=True):
    """With neither an identity nor a failure, it is under way."""

    request: PinRequest
    asked_at: float
    identity: str | None = None
    size: int | None = None
    failure: Failure | None = None


class Pinned(BaseModel, frozen=True):
    """What a pin came to."""

    key: str
    manifest: str | None = None
    failure: Failure | None = None
