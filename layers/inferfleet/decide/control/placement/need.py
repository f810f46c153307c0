"""What an endpoint asks of a region, and which instance types could give it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from inferfleet.decide.render.nodes import INSTANCE_TYPE, is_pre_ampere
from inferfleet.model.api.placement import Placement
from inferfleet.model.api.pod import Toleration
from inferfleet.model.api.spec import Spec
from inferfleet.model.names import digest
from inferfleet.model.quantities import quantity
from inferfleet.model.state.inventory import MIB, Accelerator, Machine

AMPERE = 8.0
# The rest of a node's CPU and RAM goes to the kubelet and to daemons.
USABLE = 0.9


@dataclass(frozen=True)
class Need:
    replicas: int = 1
    gpus_per_pod: int = 1
    accelerator: Accelerator = "nvidia"
    pods_per_replica: int = 1
    needs_ampere: bool = False
    capacity_type: Literal["on-demand", "spot", "mixed"] | None = None
    on_demand_base: int = 1
    node_selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()
    """Beside the accelerator's own."""
    preferred_type: str | None = None
    cpus: float = 0
    ram_bytes: float = 0
    max_pods_per_node: int | None = None
    model_bytes: int | None = None

    @property
    def pods(self) -> int:
        """An endpoint that is scaled to zero must still be able to wake."""
        return max(self.replicas, 1) * self.pods_per_replica

    @property
    def gpus(self) -> int:
        return self.pods * self.gpus_per_pod


def need_of(
    spec: Spec,
    replicas: int,
    *,
    on_demand_base: int = 1,
    pods_per_replica: int = 1,
    max_pods_per_node: int | None = None,
    model_bytes: int | None = None,
) -> Need:
    requests = spec.resources.limits | spec.resources.requests
    return Need(
        replicas=replicas,
        gpus_per_pod=spec.gpu_count,
        accelerator=spec.accelerator,
        pods_per_replica=pods_per_replica,
        needs_ampere=spec.engine.needs_ampere,
        capacity_type=spec.capacity_type,
        on_demand_base=on_demand_base,
        node_selector=spec.node_selector,
        tolerations=tuple(spec.tolerations),
        preferred_type=spec.gpu_type,
        cpus=quantity(requests.get("cpu", 0)),
        ram_bytes=quantity(requests.get("memory", 0)),
        max_pods_per_node=max_pods_per_node,
        model_bytes=model_bytes,
    )


def shape_of(need: Need, placement: Placement) -> str:
    """Changes when the suitable types may, and not with the count."""
    counts = ("replicas", "on_demand_base", "model_bytes", "max_pods_per_node")
    pod = {name: value for name, value in vars(need).items() if name not in counts}
    return digest([pod, placement.minimum_vram_gb, placement.minimum_ram_gb, placement.architecture or "amd64"])


def sold_gb(mib: int) -> int:
    """A "16 GB" T4 has 16 GiB, but a "24 GB" A10G has 24 billion bytes."""
    return mib // 1024 if mib % 1024 == 0 else round(mib * MIB / 1e9)


def pods_per_node(need: Need, machine: Machine, gpus: int) -> int:
    most = gpus // need.gpus_per_pod
    if need.cpus:
        most = min(most, math.floor(machine.cpus * USABLE / need.cpus))
    if need.ram_bytes:
        most = min(most, math.floor(machine.ram_mib * MIB * USABLE / need.ram_bytes))
    return min(most, need.max_pods_per_node or most)


def unsuitable(need: Need, placement: Placement, instance_type: str, machine: Machine) -> str | None:
    if machine.accelerator != need.accelerator:
        return "another accelerator"
    if machine.architecture != (placement.architecture or "amd64"):
        return "another architecture"
    if placement.minimum_ram_gb and machine.ram_mib < placement.minimum_ram_gb * 1024:
        return "too little RAM"
    if placement.minimum_vram_gb:
        if machine.gpu_mib is None:
            return "unknown VRAM"
        if sold_gb(machine.gpu_mib) * need.gpus_per_pod < placement.minimum_vram_gb:
            return "too little VRAM"
    if need.needs_ampere and need.accelerator == "nvidia":
        capability = machine.compute_capability
        if capability < AMPERE if capability else is_pre_ampere(INSTANCE_TYPE, instance_type):
            return "older than Ampere, which the engine needs"
    return None
