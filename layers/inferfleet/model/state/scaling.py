"""What a cluster's autoscaler remembers between two samples."""

from inferfleet.model.state.base import Stored


class Scaling(Stored):
    """Under steady load, each step gives an equal record."""

    count: int = 0
    reason: str = ""
    """Why the count last changed."""
    held: str | None = None
    """Why it is not following the load."""
    moving: bool = False
    """Sample again soon, not at the next sweep."""
    samples: list[tuple[float, float]] = []
    """When, and the load then in replicas."""
    high_since: float | None = None
    lows: list[tuple[float, int]] = []
    """Since when each count has been enough, highest first."""


class Scaler(Stored):
    epoch: int
    """Of the user's last word on the count."""
    state: Scaling
