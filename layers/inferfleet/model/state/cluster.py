"""What is known of a cluster as a whole."""

from inferfleet.model.state.base import Stored
from inferfleet.model.state.inventory import Health, Inventory

# What an operator may have ordered for a cluster.
CORDONED, DRAINING, EVACUATING = "cordoned", "draining", "evacuating"


class NodeCost(Stored):
    instance_type: str
    per_gpu: float | None


class InventoryRecord(Stored):
    at: float
    inventory: Inventory
    nodes: dict[str, NodeCost] = {}
    mirrored: list[str] = []


class ClusterSummary(Stored):
    id: str
    region: str
    name: str
    health: Health
    order: str | None
    enabled: bool
    tags: dict[str, str]
    gpu_limit: int | None
    gpus_assigned: int
    message: str | None
    inventory: Inventory | None
