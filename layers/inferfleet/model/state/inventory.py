"""What GPUs a cluster has, and could have. None always means unknown."""

from typing import Literal

from inferfleet.model.state.base import Stored

Accelerator = Literal["nvidia", "neuron"]
# `other` is a reservation, a capacity block or an unlabelled node: no pod that names a capacity type selects it.
Capacity = Literal["on-demand", "spot", "other"]
Health = Literal["unknown", "ready", "degraded", "unavailable", "draining"]

MIB = 1 << 20
# EC2 does not report this.
COMPUTE_CAPABILITY = {
    "k80": 3.7,
    "m60": 5.2,
    "v100": 7.0,
    "t4": 7.5,
    "t4g": 7.5,
    "a100": 8.0,
    "a10g": 8.6,
    "l4": 8.9,
    "l40s": 8.9,
    "h100": 9.0,
    "h200": 9.0,
    "b200": 10.0,
    "b300": 10.3,
    "rtx-pro-4500": 12.0,
    "rtx-pro-server-6000": 12.0,
}


class Machine(Stored):
    """An instance type. Neuron devices count as GPUs."""

    accelerator: Accelerator
    gpus: int
    gpu_name: str | None = None
    gpu_mib: int | None = None
    """Of each."""
    compute_capability: float | None = None
    architecture: str
    cpus: float
    ram_mib: int


class Taint(Stored):
    key: str
    value: str = ""
    effect: str


class Requirement(Stored):
    key: str
    operator: str
    values: list[str] = []


class Nodes(Stored):
    """Schedulable nodes that a pod cannot tell apart."""

    labels: dict[str, str] = {}
    taints: list[Taint] = []
    count: int
    gpus: int
    """Allocatable on each."""
    free: list[int] | None = None
    """On each."""


class Pool(Stored):
    """A NodePool of Karpenter or Auto Mode."""

    requirements: list[Requirement] = []
    """With its template's labels."""
    taints: list[Taint] = []
    headroom: dict[str, float] = {}
    """Its limits less its use, by resource. Every type that it launches draws on the same."""

    def could_launch(self, machine: Machine, device: str) -> int | None:
        """How many more of one type; None if no limit applies."""
        if not self.headroom:
            return None
        each = size_of(machine, device)
        counts = [int(left // each[name]) for name, left in self.headroom.items() if each.get(name)]
        return max(min(counts), 0) if counts else None


def size_of(machine: Machine, device: str) -> dict[str, float]:
    """What one node counts against a pool's limits."""
    return {"cpu": machine.cpus, "memory": machine.ram_mib * MIB, device: machine.gpus, "nodes": 1}


class Offer(Stored):
    """One instance type at one capacity type."""

    price: float | None = None
    """USD per hour for a node."""
    nodes: list[Nodes] = []
    pools: list[str] = []
    """Those whose requirements admit it."""


class Stock(Stored):
    machine: Machine
    zones: list[str] | None = None
    offers: dict[Capacity, Offer]


class Inventory(Stored):
    """It holds no time, so that a cluster that has not changed gives an equal record."""

    types: dict[str, Stock] = {}
    pools: dict[str, Pool] = {}
    pending: dict[Accelerator, int] | None = None
    """GPUs that pods with no node are waiting for."""
    blind_spot: str | None = None
    """Why the cluster may be able to launch more than is shown."""
