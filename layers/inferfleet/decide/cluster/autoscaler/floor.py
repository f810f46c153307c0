"""The fewest replicas that an endpoint may have just now."""

from typing import NamedTuple

from inferfleet.decide.cluster.router.status import RouterReport
from inferfleet.model.api.autoscaling import Autoscaling

# A request keeps an endpoint awake for this many sweeps, so that none falls between two samples.
ACTIVE_SWEEPS = 1.5


class Floor(NamedTuple):
    replicas: int
    reason: str


def floor_of(
    policy: Autoscaling, endpoint: str, routers: RouterReport | None, current: int, now: float, sweep_seconds: float
) -> Floor:
    """`routers` is None if the endpoint's requests do not go through the router."""
    floors = [Floor(policy.min_replicas, f"min_replicas is {policy.min_replicas}")]
    floors += [
        Floor(one.min_replicas, f"the schedule from `{one.start}` to `{one.end}` asks for {one.min_replicas}")
        for one in policy.schedules
        if one.is_on(now)
    ]
    if routers is None:
        floors += [Floor(1, "without the router, nothing could wake it")] if policy.needs_router else []
    else:
        window, statuses = ACTIVE_SWEEPS * sweep_seconds, routers.statuses.values()
        loads = [status.of(endpoint) for status in statuses]
        if any(
            one.held or one.in_flight or (one.idle_seconds is not None and one.idle_seconds < window) for one in loads
        ):
            floors.append(Floor(1, "woken: a request came"))
        elif not routers.is_whole or any(status.uptime_seconds < window for status in statuses):
            # A router pod that is new, or silent, cannot say that there were no requests.
            floors.append(Floor(min(current, 1), ""))
    return max(floors, key=lambda floor: floor.replicas)
