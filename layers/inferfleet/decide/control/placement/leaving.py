"""When a placed endpoint gives up a region, and how long it then stays away."""

from dataclasses import dataclass
from typing import NamedTuple

from inferfleet.model.api.settings import Timings
from inferfleet.model.state.inventory import Health
from inferfleet.model.state.placement import Shunned

# A region that let an endpoint down is shunned for this many times the wait before leaving it.
SHUN_FACTOR = 6
LONGEST_SHUN_SECONDS = 86400


@dataclass(frozen=True)
class Patience:
    unavailable_seconds: float = 300
    unschedulable_seconds: float = 600
    shun_seconds: float = 1800

    @classmethod
    def of(cls, timings: Timings) -> "Patience":
        wait = timings.failover_seconds
        return cls(unavailable_seconds=wait, unschedulable_seconds=2 * wait, shun_seconds=SHUN_FACTOR * wait)


class Departure(NamedTuple):
    reason: str
    failed: bool = False
    """The region let the endpoint down, as opposed to someone's wish that it move."""
    outgrown: bool = False


def departure(
    health: Health, health_since: float, unschedulable_since: float | None, now: float, patience: Patience
) -> Departure | None:
    if health == "draining":
        return Departure("the cluster is draining")
    if health == "unavailable":
        lasting = now - health_since >= patience.unavailable_seconds
        return Departure("the cluster stayed unavailable", failed=True) if lasting else None
    # What was last seen of the pods says nothing while the cluster is out of sight.
    seen = health != "unknown"
    if seen and unschedulable_since is not None and now - unschedulable_since >= patience.unschedulable_seconds:
        return Departure("its pods could not be scheduled", failed=True)
    return None


def shun(earlier: Shunned | None, reason: str, now: float, patience: Patience) -> Shunned:
    """Twice as long each time."""
    times = earlier.times + 1 if earlier else 1
    seconds = min(patience.shun_seconds * 2 ** min(times - 1, 30), LONGEST_SHUN_SECONDS)
    return Shunned(until=now + seconds, times=times, reason=reason)


def is_forgiven(shunned: Shunned, now: float) -> bool:
    return now >= shunned.until + LONGEST_SHUN_SECONDS
