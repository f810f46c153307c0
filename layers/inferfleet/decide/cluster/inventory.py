"""From a cluster's nodes, pods and NodePools to its inventory."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from inferfleet.decide.cluster.live import condition, has_condition
from inferfleet.decide.render.node_labels import ARCHITECTURE, CAPACITY_TYPE, ZONE, admits, labels_of_type, plain
from inferfleet.decide.render.nodes import DEVICES, FLAVOURS, INSTANCE_TYPE
from inferfleet.model.base import Json
from inferfleet.model.quantities import quantity, requested
from inferfleet.model.state.catalogue import Catalogue
from inferfleet.model.state.cluster import NodeCost
from inferfleet.model.state.inventory import (
    COMPUTE_CAPABILITY,
    MIB,
    Accelerator,
    Capacity,
    Inventory,
    Machine,
    Nodes,
    Offer,
    Pool,
    Requirement,
    Stock,
    Taint,
)

UNLABELLED = "unlabelled"
_ACCELERATORS: tuple[Accelerator, ...] = ("nvidia", "neuron")
_SOLD: tuple[Capacity, ...] = ("on-demand", "spot")
_NEURON_CORE = "aws.amazon.com/neuroncore"
# These labels are ignored, since with them every node would be a group of its own.
_PER_NODE = ("kubernetes.io/hostname", "alpha.eksctl.io/instance-id", "nvidia.com/gfd.timestamp")


def take_inventory(
    nodes: Iterable[Json], pods: Iterable[Json] | None, node_pools: Iterable[Json] | None, catalogue: Catalogue
) -> Inventory:
    """`pods` are those of every namespace. None stands for a list that could not be read; no NodePool API is `[]`."""
    used = None if pods is None else _used(pods)
    machines = dict(catalogue.machines)
    existing: defaultdict[tuple[str, Capacity], list[Nodes]] = defaultdict(list)
    for node in sorted(nodes, key=lambda node: node["metadata"]["name"]):
        labels = {plain(key): value for key, value in (node["metadata"].get("labels") or {}).items()}
        machine = _machine_of(node, labels)
        if machine and has_condition(node, "Ready") and not node.get("spec", {}).get("unschedulable"):
            name = labels.get(INSTANCE_TYPE) or f"{UNLABELLED}-{machine.gpus}x{machine.gpu_name or machine.accelerator}"
            machines.setdefault(name, machine)
            _join(existing[name, _capacity_of(labels)], _alone(node, labels, machine, used))
    pools = {pool["metadata"]["name"]: _pool(pool) for pool in node_pools or [] if _launches(pool)}
    types = {}
    for name, machine in sorted(machines.items()):
        zones = None if catalogue.zones is None else catalogue.zones.get(name, [])
        offers = {}
        for capacity in (*_SOLD, "other"):
            launchable = name in catalogue.machines and capacity in _SOLD
            launchers = _launchers(pools, name, machine, capacity, zones) if launchable else []
            if (groups := existing.get((name, capacity), [])) or launchers:
                offers[capacity] = Offer(price=catalogue.price(name, capacity), nodes=groups, pools=launchers)
        if offers:
            types[name] = Stock(machine=machine, zones=zones, offers=offers)
    blind_spot = None
    if node_pools is None:
        blind_spot = "its NodePools cannot be listed"
    elif pools and not catalogue.machines:
        blind_spot = "EC2's instance types are not known"
    useful = {pool for stock in types.values() for offer in stock.offers.values() for pool in offer.pools}
    return Inventory(
        types=types,
        pools={name: pools[name] for name in sorted(useful)},
        pending=None if used is None else {kind: used["", DEVICES[kind]] for kind in _ACCELERATORS},
        blind_spot=blind_spot,
    )


def _used(pods: Iterable[Json]) -> Counter[tuple[str, str]]:
    """Sums requests by node and resource. A terminating pod still holds its devices."""
    used: Counter[tuple[str, str]] = Counter()
    for pod in pods:
        if pod.get("status", {}).get("phase") not in ("Succeeded", "Failed"):
            for resource in (*DEVICES.values(), _NEURON_CORE):
                used[pod["spec"].get("nodeName", ""), resource] += int(requested(pod, resource))
    return used


def _allocatable(node: Json, resource: str) -> int:
    return int(quantity(node.get("status", {}).get("allocatable", {}).get(resource, 0)))


def _machine_of(node: Json, labels: Mapping[str, str]) -> Machine | None:
    """Reads the labels of Auto Mode, Karpenter or NVIDIA's feature discovery."""
    accelerator = next((kind for kind in _ACCELERATORS if _allocatable(node, DEVICES[kind])), None)
    if accelerator is None:
        return None
    product = labels.get("nvidia.com/gpu.product", "").lower()
    discovered = next((name for name in COMPUTE_CAPABILITY if f"-{name}-" in f"-{product}-"), product)
    name = labels.get("instance-gpu-name") or labels.get("instance-accelerator-name") or discovered
    memory = labels.get("instance-gpu-memory") or labels.get("nvidia.com/gpu.memory", "")
    status = node["status"]
    size = status["allocatable"] | status.get("capacity", {})
    return Machine(
        accelerator=accelerator,
        gpus=_allocatable(node, DEVICES[accelerator]),
        gpu_name=name or None,
        gpu_mib=int(memory) if memory.isdecimal() else None,
        compute_capability=COMPUTE_CAPABILITY.get(name),
        architecture=labels.get(ARCHITECTURE) or status.get("nodeInfo", {}).get("architecture", "amd64"),
        cpus=quantity(size.get("cpu", 0)),
        ram_mib=int(quantity(size.get("memory", 0)) // MIB),
    )


def _capacity_of(labels: Mapping[str, str]) -> Capacity:
    for capacity in _SOLD:
        if any(labels.get(flavour.capacity_label) == flavour.capacity[capacity] for flavour in FLAVOURS.values()):
            return capacity
    return "other"


def _taints(spec: Json) -> list[Taint]:
    return [Taint.model_validate(one) for one in spec.get("taints") or [] if one["effect"] != "PreferNoSchedule"]


def _alone(node: Json, labels: Mapping[str, str], machine: Machine, used: Counter[tuple[str, str]] | None) -> Nodes:
    free = None
    if used is not None:
        name = node["metadata"]["name"]
        taken = used[name, DEVICES[machine.accelerator]]
        if cores := _allocatable(node, _NEURON_CORE):
            taken += -(-used[name, _NEURON_CORE] * machine.gpus // cores)
        free = [max(machine.gpus - taken, 0)]
    shared = {key: value for key, value in labels.items() if key not in _PER_NODE}
    return Nodes(labels=shared, taints=_taints(node.get("spec", {})), count=1, gpus=machine.gpus, free=free)


def _join(groups: list[Nodes], node: Nodes) -> None:
    for index, group in enumerate(groups):
        if (group.labels, group.taints, group.gpus) == (node.labels, node.taints, node.gpus):
            free = sorted(group.free + node.free) if group.free and node.free else None
            groups[index] = group.model_copy(update={"count": group.count + 1, "free": free})
            return
    groups.append(node)


def _launches(pool: Json) -> bool:
    """A pool with `replicas` is static: pending pods do not make it grow."""
    broken = condition(pool.get("status", {}), "Ready").get("status") == "False"
    return not (broken or "deletionTimestamp" in pool["metadata"] or pool["spec"].get("replicas") is not None)


def _pool(pool: Json) -> Pool:
    template, use = pool["spec"]["template"], pool.get("status", {}).get("resources") or {}
    labels = (template.get("metadata", {}).get("labels") or {}) | {"karpenter.sh/nodepool": pool["metadata"]["name"]}
    requirements: list[Json] = [
        *(template["spec"].get("requirements") or []),
        *({"key": key, "operator": "In", "values": [value]} for key, value in labels.items()),
    ]
    return Pool(
        requirements=[
            Requirement(key=plain(one["key"]), operator=one["operator"], values=one.get("values") or [])
            for one in requirements
        ],
        taints=_taints(template["spec"]),
        headroom={
            name: quantity(limit) - quantity(use.get(name, 0))
            for name, limit in (pool["spec"].get("limits") or {}).items()
        },
    )


def _launchers(
    pools: Mapping[str, Pool], name: str, machine: Machine, capacity: Capacity, zones: Sequence[str] | None
) -> list[str]:
    labels = labels_of_type(name, machine) | {CAPACITY_TYPE: capacity}
    return [
        pool_name
        for pool_name, pool in sorted(pools.items())
        if admits(pool.requirements, labels)
        and (zones is None or any(admits(pool.requirements, {ZONE: zone}) for zone in zones))
    ]


def node_costs(nodes: Iterable[Json], catalogue: Catalogue) -> dict[str, NodeCost]:
    """Prices each node that has GPUs."""
    costs = {}
    for node in nodes:
        labels = {plain(key): value for key, value in (node["metadata"].get("labels") or {}).items()}
        if machine := _machine_of(node, labels):
            name = labels.get(INSTANCE_TYPE, "")
            price = catalogue.price(name, _capacity_of(labels))
            costs[node["metadata"]["name"]] = NodeCost(instance_type=name, per_gpu=price and price / machine.gpus)
    return costs
