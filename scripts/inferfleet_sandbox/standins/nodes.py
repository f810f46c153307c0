"""A cluster's nodes, labelled as its node flavour labels them."""

from dataclasses import dataclass, field

from inferfleet.model.base import Json
from inferfleet_sandbox.plan import LOOPBACK
from inferfleet_sandbox.standins.api import now

GPU = "nvidia.com/gpu"
NEURON = "aws.amazon.com/neuron"
GPUS_PER_NODE = 8
# Far more than the instance types have, so that only accelerators are ever scarce.
AMPLE = {"cpu": "2048", "memory": "16Ti", "ephemeral-storage": "64Ti", "pods": "250"}


@dataclass(frozen=True)
class Card:
    name: str
    mebibytes: int
    sizes: dict[int, tuple[str, int]]
    """By the number of GPUs: an instance type, and its memory in GiB."""


A10G = Card("a10g", 22888, {1: ("g5.xlarge", 16), 4: ("g5.12xlarge", 192), 8: ("g5.48xlarge", 768)})
T4 = Card("t4", 16384, {1: ("g4dn.xlarge", 16), 4: ("g4dn.12xlarge", 192), 8: ("g4dn.metal", 384)})
H100 = Card("h100", 81920, {1: ("p5.4xlarge", 256), 8: ("p5.48xlarge", 2048)})
SECOND_CARDS = (A10G, T4, H100)


@dataclass(frozen=True)
class Machine:
    pool: str
    instance_type: str
    gibibytes: int
    spot: bool = False
    devices: dict[str, int] = field(default_factory=dict)
    """The first names the node's taint."""
    traits: dict[str, str] = field(default_factory=dict)
    """Labels that Auto Mode and Karpenter add, without their prefix."""


def nodes(region: str, position: int, flavour: str, gpus: int) -> list[Json]:
    """`position` is the cluster's among the sandbox's, from 0."""
    second = SECOND_CARDS[position % len(SECOND_CARDS)]
    counts = [min(GPUS_PER_NODE, gpus - taken) for taken in range(0, gpus, GPUS_PER_NODE)]
    inferentia = {"accelerator-manufacturer": "aws", "accelerator-name": "inferentia2", "accelerator-count": "12"}
    pools = [
        [_gpu_machine(index, count, second) for index, count in enumerate(counts)],
        [Machine("cpu", "m6i.32xlarge", 512, spot=index >= 6) for index in range(9)],
        [Machine("neuron", "inf2.48xlarge", 768, devices={NEURON: 12, f"{NEURON}core": 24}, traits=inferentia)],
    ]
    return [_node(machine, index, region, flavour) for pool in pools for index, machine in enumerate(pool)]


def _gpu_machine(index: int, count: int, second: Card) -> Machine:
    card = second if index and index % 2 == 0 else A10G
    spot = index % 4 == 1 if card is A10G else index % 8 == 6
    instance_type, gibibytes = next(size for most, size in card.sizes.items() if most >= count)
    gpu = {"manufacturer": "nvidia", "name": card.name, "memory": card.mebibytes, "count": count}
    traits = {f"gpu-{name}": str(value) for name, value in gpu.items()}
    return Machine("gpu", instance_type, gibibytes, spot, {GPU: count}, traits)


def _flavour_labels(machine: Machine, flavour: str) -> dict[str, str]:
    if flavour == "managed":
        return {
            "eks.amazonaws.com/nodegroup": machine.pool,
            "eks.amazonaws.com/capacityType": "SPOT" if machine.spot else "ON_DEMAND",
        }
    family, size = machine.instance_type.split(".")
    prefix = "eks.amazonaws.com" if flavour == "auto-mode" else "karpenter.k8s.aws"
    traits = {"family": family, "size": size, "memory": str(machine.gibibytes * 1024), **machine.traits}
    return {
        "karpenter.sh/nodepool": machine.pool,
        "karpenter.sh/capacity-type": "spot" if machine.spot else "on-demand",
        **{f"{prefix}/instance-{name}": value for name, value in traits.items()},
        **({"eks.amazonaws.com/compute-type": "auto"} if flavour == "auto-mode" else {}),
    }


def _node(machine: Machine, index: int, region: str, flavour: str) -> Json:
    name = f"{machine.pool}-{index}"
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": machine.instance_type,
        "topology.kubernetes.io/region": region,
        "topology.kubernetes.io/zone": region + "abc"[index % 3],
    }
    capacity = AMPLE | {device: str(count) for device, count in machine.devices.items()}
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady", "lastTransitionTime": now()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels | _flavour_labels(machine, flavour)},
        "spec": {"taints": [{"key": device, "effect": "NoSchedule"} for device in list(machine.devices)[:1]]},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": [ready],
            # The API server asks for logs here, through the stand-ins' socket.
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "nodeInfo": {"architecture": "amd64", "operatingSystem": "linux"},
        },
    }
