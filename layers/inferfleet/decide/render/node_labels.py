"""Whether labels and taints let a pod onto a node that exists, or that a pool would launch."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence

from inferfleet.decide.render.nodes import FLAVOURS, INSTANCE_TYPE
from inferfleet.model.api.pod import Toleration
from inferfleet.model.state.inventory import Machine, Requirement, Taint

ARCHITECTURE = "kubernetes.io/arch"
CAPACITY_TYPE = FLAVOURS["karpenter"].capacity_label
ZONE = "topology.kubernetes.io/zone"

_VENDOR = re.compile("|".join(rf"^{re.escape(one.prefix)}/(?=instance-)" for one in FLAVOURS.values() if one.prefix))
_COMPARISONS = {"Gt": operator.gt, "Lt": operator.lt, "Gte": operator.ge, "Lte": operator.le}
# A launched node gets these from its provisioner, whether or not its pool mentions them.
_PROVIDED = ("instance-", "topology.", "eks.amazonaws.com/compute-type")
_DEVICE_TRAITS = ("name", "manufacturer", "count", "memory")


def plain(label: str) -> str:
    """Strips Auto Mode's or Karpenter's prefix from an `instance-*` key, since pods get such keys translated."""
    return _VENDOR.sub("", label)


def labels_of_type(instance_type: str, machine: Machine) -> dict[str, str | None]:
    """Returns the labels that follow from the type alone, with None for a label that such a node lacks."""
    family, _, size = instance_type.partition(".")
    scheme = re.match(r"([a-z]+)(\d+)", family)
    nvidia = machine.accelerator == "nvidia"
    own, other = ("gpu", "accelerator") if nvidia else ("accelerator", "gpu")
    return {
        INSTANCE_TYPE: instance_type,
        ARCHITECTURE: machine.architecture,
        "kubernetes.io/os": "linux",
        "instance-family": family,
        "instance-size": size,
        "instance-category": scheme[1] if scheme else None,
        "instance-generation": scheme[2] if scheme else None,
        "instance-cpu": f"{machine.cpus:g}",
        "instance-memory": str(machine.ram_mib),
        **dict.fromkeys(f"instance-{other}-{trait}" for trait in _DEVICE_TRAITS),
        f"instance-{own}-name": machine.gpu_name,
        f"instance-{own}-manufacturer": "nvidia" if nvidia else "aws",
        f"instance-{own}-count": str(machine.gpus),
        "instance-gpu-memory": str(machine.gpu_mib) if nvidia and machine.gpu_mib else None,
    }


def meets(requirement: Requirement, value: str | None) -> bool:
    match requirement.operator:
        case "In":
            return value in requirement.values
        case "NotIn":
            return value not in requirement.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    try:
        return bool(_COMPARISONS[requirement.operator](int(value or ""), int(requirement.values[0])))
    except (KeyError, IndexError, ValueError):
        return False


def admits(requirements: Iterable[Requirement], labels: Mapping[str, str | None]) -> bool:
    """A requirement on a label that is not in `labels` counts as met."""
    return all(meets(one, labels[one.key]) for one in requirements if one.key in labels)


def could_label(requirements: Sequence[Requirement], key: str, value: str) -> bool:
    """Whether a pool would give a node this label, for a pod that selects it."""
    mentioned = key.startswith(_PROVIDED) or any(one.key == key for one in requirements)
    return mentioned and admits(requirements, {key: value})


def tolerates(tolerations: Sequence[Toleration], taints: Iterable[Taint]) -> bool:
    return all(any(_covers(toleration, taint) for toleration in tolerations) for taint in taints)


def _covers(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in (None, taint.effect):
        return False
    if toleration.operator == "Exists":
        return toleration.key in (None, taint.key)
    return (toleration.key, toleration.value or "") == (taint.key, taint.value)
