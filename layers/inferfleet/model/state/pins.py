"""What a `model_source` was pinned to."""

from inferfleet.model.failure import Failure
from inferfleet.model.names import digest
from inferfleet.model.state.base import Stored


class PinRequest(Stored):
    source: str
    files: list[str]
    refresh: str | None

    @property
    def key(self) -> str:
        return digest([self.source, self.files, self.refresh])


class Pin(Stored):
    """With neither an identity nor a failure, it is under way."""

    request: PinRequest
    asked_at: float
    identity: str | None = None
    size: int | None = None
    failure: Failure | None = None


class PinCall(Stored):
    """What the `pin` function is invoked with."""

    endpoint: str
    request: PinRequest


class Pinned(Stored):
    """What a pin came to."""

    key: str
    manifest: str | None = None
    failure: Failure | None = None
