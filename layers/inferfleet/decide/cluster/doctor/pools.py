"""Whether the cluster has accelerators, or can launch them, under the labels that our pods select."""

import re
from collections.abc import Iterable

from inferfleet.decide.render.nodes import DEVICES, FLAVOURS
from inferfleet.model.api.doctor import CheckResult, failed, passed, unknown
from inferfleet.model.base import Json

_ACCELERATED = re.compile(r"(g|gr|p|inf|trn)(\d.*)?")
_FLAVOUR_OF = {flavour.prefix: name for name, flavour in FLAVOURS.items() if flavour.prefix}


def _rules_out_accelerators(requirement: Json) -> bool:
    name, operator = requirement["key"].rpartition("/")[2], requirement["operator"]
    values = requirement.get("values", [])
    if name in ("instance-category", "instance-family", "instance-type") and operator == "In":
        return not any(map(_ACCELERATED.fullmatch, values))
    if name == "instance-category" and operator == "NotIn":
        return {"g", "p"} <= set(values)
    return bool(name.startswith("instance-gpu-") and operator == "DoesNotExist")


def launches_accelerators(pool: Json) -> bool:
    return not any(map(_rules_out_accelerators, pool["spec"]["template"]["spec"].get("requirements", [])))


def _flavour_of_node(labels: dict[str, str]) -> str:
    return next((name for prefix, name in _FLAVOUR_OF.items() if f"{prefix}/instance-family" in labels), "managed")


def accelerators(flavour: str, nodes: Iterable[Json], pools: Iterable[Json]) -> CheckResult:
    devices: dict[str, int] = {}
    launchers: dict[str, list[str]] = {}
    bare = []
    for node in nodes:
        labels, offered = node["metadata"].get("labels", {}), node.get("status", {}).get("allocatable", {})
        if count := sum(int(offered.get(device, 0)) for device in DEVICES.values()):
            devices[_flavour_of_node(labels)] = devices.get(_flavour_of_node(labels), 0) + count
        elif _ACCELERATED.fullmatch(labels.get("node.kubernetes.io/instance-type", "")):
            bare.append(node["metadata"]["name"])
    for pool in filter(launches_accelerators, pools):
        group = pool["spec"]["template"]["spec"].get("nodeClassRef", {}).get("group")
        launchers.setdefault(_FLAVOUR_OF.get(group, "karpenter"), []).append(pool["metadata"]["name"])
    if bare and not devices:
        fix = "install the NVIDIA or Neuron device plugin; if the node has just started, try again"
        return failed(f"{bare[0]} is an accelerated instance, but offers no device", fix)
    if flavour in devices or flavour in launchers:
        names = ", ".join(launchers.get(flavour, []))
        return passed(f"nodes have {devices.get(flavour, 0)} devices" + (f"; {names} can launch more" if names else ""))
    if other := next(iter([*devices, *launchers]), None):
        fix = f"set the cluster's `nodes` to {other} in the settings, and deploy"
        return failed(f"its accelerators come from {other} nodes, but the settings say {flavour}", fix)
    if flavour == "managed":
        fix = "check that a GPU node group exists, and that an autoscaler can raise it from zero"
        return unknown("no node has an accelerator now, and node groups cannot be seen from the cluster", fix)
    built_in = "; Auto Mode's built-in pools launch none" if flavour == "auto-mode" else ""
    fix = f"add a NodePool whose {FLAVOURS[flavour].prefix}/instance-category allows g or p"
    return failed(f"no node has an accelerator, and no NodePool can launch one{built_in}", fix)
