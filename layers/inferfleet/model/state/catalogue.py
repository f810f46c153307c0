"""What EC2 sells in one region, and for how much."""

from typing import Literal

from inferfleet.model.api.settings import Prices
from inferfleet.model.state.base import Stored
from inferfleet.model.state.inventory import Capacity, Machine

Part = Literal["machines", "zones", "on_demand", "spot"]


class Refresh(Stored):
    due: float = 0
    at: float | None = None
    """The last that succeeded."""
    error: str | None = None


class Catalogue(Stored):
    machines: dict[str, Machine] = {}
    zones: dict[str, list[str]] | None = None
    """Where each type is offered; None until EC2 has said."""
    on_demand: dict[str, float] = {}
    spot: dict[str, float] = {}
    overrides: dict[str, Prices] = {}
    """Kept apart, so that removing one brings back the price beneath."""
    refreshes: dict[Part, Refresh] = {}

    def price(self, instance_type: str, capacity: Capacity) -> float | None:
        override = self.overrides.get(instance_type)
        if capacity == "spot":
            return (override.spot if override else None) or self.spot.get(instance_type)
        if capacity == "on-demand":
            return (override.on_demand if override else None) or self.on_demand.get(instance_type)
        return None
