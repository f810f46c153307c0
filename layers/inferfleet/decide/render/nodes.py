"""Which nodes a pod may run on, in the labels of each way of running nodes."""

from dataclasses import dataclass

from pydantic.alias_generators import to_camel

from inferfleet.model.api.pod import Toleration
from inferfleet.model.api.spec import Spec
from inferfleet.model.base import Json
from inferfleet.model.state.placement import Choice

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
DEVICES = {"nvidia": "nvidia.com/gpu", "neuron": "aws.amazon.com/neuron"}

PRE_AMPERE_GPUS = ["k80", "m60", "v100", "t4", "t4g"]
# Managed node groups label only the whole instance type, so the sizes are needed too.
PRE_AMPERE_FAMILIES = {
    "p2": ["xlarge", "8xlarge", "16xlarge"],
    "g3": ["4xlarge", "8xlarge", "16xlarge"],
    "g3s": ["xlarge"],
    "p3": ["2xlarge", "8xlarge", "16xlarge"],
    "p3dn": ["24xlarge"],
    "g4dn": ["xlarge", "2xlarge", "4xlarge", "8xlarge", "12xlarge", "16xlarge", "metal"],
    "g5g": ["xlarge", "2xlarge", "4xlarge", "8xlarge", "16xlarge", "metal"],
}


@dataclass(frozen=True)
class Flavour:
    prefix: str | None
    capacity_label: str
    capacity: dict[str, str]


_KARPENTER_CAPACITY = ("karpenter.sh/capacity-type", {"spot": "spot", "on-demand": "on-demand"})
FLAVOURS = {
    "auto-mode": Flavour("eks.amazonaws.com", *_KARPENTER_CAPACITY),
    "karpenter": Flavour("karpenter.k8s.aws", *_KARPENTER_CAPACITY),
    "managed": Flavour(None, "eks.amazonaws.com/capacityType", {"spot": "SPOT", "on-demand": "ON_DEMAND"}),
}
_PREFIXES = {flavour.prefix for flavour in FLAVOURS.values()}


def is_pre_ampere(label: str, value: str) -> bool:
    name, value = label.rpartition("/")[2], value.lower()
    if name == "instance-gpu-name":
        return value in PRE_AMPERE_GPUS
    return name in ("instance-family", "instance-type") and value.partition(".")[0] in PRE_AMPERE_FAMILIES


def _translated(label: str, flavour: Flavour) -> str:
    prefix, _, name = label.rpartition("/")
    return (
        f"{flavour.prefix}/{name}" if flavour.prefix and prefix in _PREFIXES and name.startswith("instance-") else label
    )


def _affinity(spec: Spec, flavour: Flavour, choice: Choice | None) -> Json:
    terms: list[Json] = []
    if spec.engine.needs_ampere and spec.gpu_count and spec.accelerator == "nvidia":
        old = {INSTANCE_TYPE: [f"{family}.{size}" for family, sizes in PRE_AMPERE_FAMILIES.items() for size in sizes]}
        if flavour.prefix:
            old[f"{flavour.prefix}/instance-gpu-name"] = PRE_AMPERE_GPUS
            old[f"{flavour.prefix}/instance-family"] = list(PRE_AMPERE_FAMILIES)
        terms += [{"key": key, "operator": "NotIn", "values": values} for key, values in old.items()]
    # A node with no type label is counted under a made-up type, which no selector could name.
    if choice and choice.suitable_types and all("." in name for name in choice.suitable_types):
        terms.append({"key": INSTANCE_TYPE, "operator": "In", "values": choice.suitable_types})
    affinity: Json = {}
    if terms:
        affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {
            "nodeSelectorTerms": [{"matchExpressions": terms}]
        }
    if preferred := (choice and choice.instance_types) or (spec.gpu_type and [spec.gpu_type]):
        preference = {"matchExpressions": [{"key": INSTANCE_TYPE, "operator": "In", "values": preferred}]}
        affinity["preferredDuringSchedulingIgnoredDuringExecution"] = [{"weight": 100, "preference": preference}]
    return {"nodeAffinity": affinity} if affinity else {}


def capacity_selector(nodes: str, capacity: str) -> dict[str, str]:
    flavour = FLAVOURS[nodes]
    return {flavour.capacity_label: flavour.capacity["on-demand" if capacity == "mixed" else capacity]}


def scheduling(spec: Spec, nodes: str, choice: Choice | None) -> Json:
    """The pod's `nodeSelector`, `affinity` and `tolerations`."""
    flavour = FLAVOURS[nodes]
    selector: dict[str, str] = {}
    tolerations: list[Json] = []
    if spec.gpu_count:
        tolerations.append({"key": DEVICES[spec.accelerator], "operator": "Exists", "effect": "NoSchedule"})
        if flavour.prefix and spec.accelerator == "nvidia":
            selector[f"{flavour.prefix}/instance-gpu-manufacturer"] = "nvidia"
    if spec.capacity_type:
        selector |= capacity_selector(nodes, spec.capacity_type)
    selector |= {_translated(label, flavour): value for label, value in spec.node_selector.items()}
    tolerations += toleration_list(spec.tolerations)
    return {"nodeSelector": selector, "affinity": _affinity(spec, flavour, choice), "tolerations": tolerations}


def toleration_list(written: list[Toleration]) -> list[Json]:
    return [{to_camel(name): value for name, value in one.model_dump(exclude_none=True).items()} for one in written]
