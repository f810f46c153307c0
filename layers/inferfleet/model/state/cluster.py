"""What is known of a cluster as a whole."""

from inferfleet.model.state.base import Stored
from inferfleet.model.state.inventory import Health, Inventory
from inferfleet.model.state.observation import Heartbeat
from inferfleet.model.state.placement import Use

# The ledger of clusters that an operator has cordoned or is draining.
ORDERS = "clusters"
CORDONED, DRAINING = "cordoned", "draining"


class NodeCost(Stored):
    instance_type: str
    per_gpu: float | None


class InventoryRecord(Stored):
    at: float
    inventory: Inventory
    nodes: dict[str, NodeCost] = {}
    mirrored: list[str] = []


class ClusterRecord(Stored):
    heartbeat: Heartbeat | None = None
    stocktake: InventoryRecord | None = None

    @property
    def weights(self) -> list[str]:
        """The identities in its shared cache or its mirror."""
        return (self.heartbeat.cached if self.heartbeat else []) + (self.stocktake.mirrored if self.stocktake else [])


class Holding(Stored):
    """A placed endpoint's entry in a cluster's GPU ledger."""

    gpus: int
    uses: list[Use]
    ready_at: float | None = None
    """Inventories from after this show its pods, which ends the reservation."""


class ClusterSummary(Stored):
    region: str
    name: str
    health: Health
    enabled: bool
    tags: dict[str, str]
    gpu_limit: int | None
    gpus_assigned: int
    message: str | None
    inventory: Inventory | None
