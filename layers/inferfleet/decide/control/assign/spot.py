"""`capacity_type: mixed`: one revision's replicas, split between an on-demand and a spot Deployment."""

from typing import NamedTuple

from inferfleet.model.state.observation import SpotStatus


class Split(NamedTuple):
    on_demand: int = 0
    spot: int = 0


def split(previous: Split, replicas: int, base: int, on_demand_ready: int, spot: SpotStatus) -> Split:
    """Within a Deployment, Kubernetes itself removes pending pods first, then unready ones."""
    base = min(base, replicas)
    overflow = replicas - base
    # Pods that an earlier step gave up may not have begun to terminate yet.
    spot_ready, on_demand_ready = min(spot.ready, previous.spot), min(on_demand_ready, previous.on_demand)
    # These on-demand replicas stand in for spot pods.
    cover = max(previous.on_demand - base, 0)
    if spot.overdue:
        # One overdue pod shows that spot is short, so newer ones are covered without a wait of their own.
        cover = max(cover, overflow - max(previous.spot - spot.waiting, 0))
    cover = max(min(cover, overflow - spot_ready), 0)
    standing_in = min(spot_ready, replicas - min(on_demand_ready, base + cover))
    return Split(base + cover, max(overflow, standing_in))
