"""Whether the GPU nodes can hold an engine, and give its pods their AWS identity."""

from collections.abc import Iterable, Iterator

from inferfleet.decide.cluster.doctor import Read
from inferfleet.decide.cluster.doctor.pools import launches_accelerators
from inferfleet.decide.render.nodes import DEVICES
from inferfleet.model.api.doctor import CheckResult, failed, passed, unknown, unused
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.kinds import NODE_CLASSES, POD_IDENTITY_AGENT
from inferfleet.model.quantities import quantity

GIB = 1 << 30
# An engine's image unpacks to about half of this, and during an upgrade a node has two.
LEAST_GIB = 50
AUTO_MODE_DISK, KARPENTER_DISK = "80Gi", "20Gi"


def _disk_of(node_class: Json) -> float | None:
    """None if pods get the instance's own disks, whose size depends on its type."""
    spec = node_class.get("spec", {})
    if node_class["kind"] == "NodeClass":
        return quantity(spec.get("ephemeralStorage", {}).get("size", AUTO_MODE_DISK))
    sizes = [
        one["ebs"]["volumeSize"] for one in spec.get("blockDeviceMappings", []) if "volumeSize" in one.get("ebs", {})
    ]
    return None if spec.get("instanceStorePolicy") else max(map(quantity, sizes or [KARPENTER_DISK]))


def _disks(read: Read, nodes: Iterable[Json], pools: Iterable[Json]) -> Iterator[tuple[float, str]]:
    for node in nodes:
        capacity = node.get("status", {}).get("capacity", {})
        if "ephemeral-storage" in capacity and any(int(capacity.get(device, 0)) for device in DEVICES.values()):
            yield quantity(capacity["ephemeral-storage"]), f"the node {node['metadata']['name']}"
    for pool in filter(launches_accelerators, pools):
        named = pool["spec"]["template"]["spec"].get("nodeClassRef", {})
        for kind in NODE_CLASSES:
            node_class = read(f"{kind.path('')}/{named.get('name')}") if kind.group == named.get("group") else None
            if node_class and (size := _disk_of(node_class)):
                yield size, f"a node of the {kind.name} {named['name']}"


def disks(read: Read, nodes: Iterable[Json], pools: Iterable[Json]) -> CheckResult:
    if (smallest := min(_disks(read, nodes, pools), default=None)) is None:
        return unknown("no GPU node or node class says how large its disk is", "run this again once a GPU node is up")
    size, whose = round(smallest[0] / GIB), smallest[1]
    if size < LEAST_GIB:
        fix = f"give GPU nodes {LEAST_GIB} GiB for images, and more for weights; examples/cluster shows how"
        return failed(f"{whose} has a disk of {size} GiB", fix)
    return passed(f"the smallest has {size} GiB, for images and for weights that are not on a shared claim")


def pod_identity(read: Read, settings: Settings, cluster_id: str) -> CheckResult:
    cluster, agent = settings.clusters[cluster_id], POD_IDENTITY_AGENT
    if not cluster.access_entry:
        return unused("the pods' access to AWS is managed elsewhere")
    if not (cluster.weights_mirror or settings.weights.allowed_buckets or settings.router.enabled):
        return unused("no pod needs access to AWS")
    if cluster.nodes == "auto-mode":
        return passed("Auto Mode's nodes include the agent")
    if (found := read(f"{agent.kind.path(agent.namespace)}/{agent.name}")) is None:
        where = f"--region {settings.region_of(cluster_id)} --cluster-name {cluster.name}"
        return failed(
            "the EKS Pod Identity agent is missing", f"aws eks create-addon {where} --addon-name {agent.name}"
        )
    ready, wanted = (found.get("status", {}).get(count, 0) for count in ("numberReady", "desiredNumberScheduled"))
    if ready < wanted:
        fix = f"kubectl -n {agent.namespace} describe daemonset {agent.name} says why"
        return failed(f"the agent is ready on {ready} of {wanted} nodes", fix)
    return passed(f"the agent is ready on {ready} nodes")
