"""`capacity_type: mixed`: one revision's replicas, split between an on-demand and a spot Deployment."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel

BASE = 1
# A pod is also unschedulable while its node is launched. A shorter wait would cover every ordinary scale-up.
WAIT_SECONDS = 120


class Pods(NamedTuple):
    """One Deployment's replicas, without those that are terminating."""

    ready: int = 0
    unschedulable_since: Sequence[float] = ()


class Split(BaseModel, frozen=True):
    on_demand: int = 0
    spot: int = 0
    cover: int = 0
    """How many of `on_demand` stand in for spot pods."""
    due: float | None = None
    """When to look again, even if nothing has changed."""


def split(
    previous: Split,
    replicas: int,
    on_demand: Pods,
    spot: Pods,
    now: float,
    base: int = BASE,
    wait_seconds: float = WAIT_SECONDS,
) -> Split:
    """Within a Deployment, Kubernetes itself removes pending pods first, then unready ones."""
    base = min(base, replicas)
    overflow = replicas - base
    # Pods that an earlier step gave up may not have begun to terminate yet.
    spot_ready, on_demand_ready = min(spot.ready, previous.spot), min(on_demand.ready, previous.on_demand)
    cover, due = max(previous.on_demand - base, 0), None
    if waiting := spot.unschedulable_since:
        due = min(waiting) + wait_seconds
        if now >= due:
            # One overdue pod shows that spot is short, so newer ones are covered without a wait of their own.
            cover, due = max(cover, overflow - max(previous.spot - len(waiting), 0)), None
    cover = max(min(cover, overflow - spot_ready), 0)
    standing_in = min(spot_ready, replicas - min(on_demand_ready, base + cover))
    return Split(on_demand=base + cover, spot=max(overflow, standing_in), cover=cover, due=due if overflow else None)
