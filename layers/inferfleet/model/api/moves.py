"""What an order for a cluster means for each endpoint in it."""

from typing import Literal

from pydantic import BaseModel

Order = Literal["cordon", "uncordon", "drain", "evacuate"]
Stage = Literal["moving", "blocked", "stopping", "moved", "stays"]


class Move(BaseModel, frozen=True):
    endpoint: str
    stage: Stage
    """A `blocked` move has begun, and cannot end by itself. The old pods serve on, as they do for one that `stays`."""
    replicas: int = 0
    to: dict[str, int] = {}
    """By cluster: how many replicas start there."""
    note: str | None = None
    """Why it stays or is blocked, or what its callers will notice."""

    @property
    def under_way(self) -> bool:
        return self.stage in ("moving", "stopping")

    @property
    def remains(self) -> bool:
        return self.stage in ("blocked", "stays")
