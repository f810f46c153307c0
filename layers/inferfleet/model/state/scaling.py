"""What a cluster's autoscaler remembers between two samples."""

from inferfleet.model.failure import Failure
from inferfleet.model.state.base import Stored


class Scaling(Stored):
    """Under steady load, each step gives an equal record."""

    count: int = 0
    reason: str = ""
    """Why the count last changed."""
    held: str | None = None
    """Why it is not following the load."""
    moving: bool = False
    """The next sample is due soon, and not only at the next sweep."""
    samples: list[tuple[float, float]] = []
    """Each sample's time, and the load then in replicas."""
    high_since: float | None = None
    lows: list[tuple[float, int]] = []
    """Since when each count has been enough, highest first."""


class Scaler(Stored):
    epoch: int
    """The `Autoscale.epoch` that the state belongs to."""
    state: Scaling
    failure: Failure | None = None
