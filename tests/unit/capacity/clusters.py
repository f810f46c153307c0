"""Kubernetes objects and a catalogue, as small as the tests can have them."""

import itertools

from inferfleet.decide.cluster.inventory import take_inventory
from inferfleet.model.state.catalogue import Catalogue
from inferfleet.model.state.inventory import COMPUTE_CAPABILITY, Machine

GPU = "nvidia.com/gpu"
_serial = itertools.count()


def machine(name, gpus, mib, cpus, ram_gib, architecture="amd64"):
    return Machine(
        accelerator="nvidia",
        gpus=gpus,
        gpu_name=name,
        gpu_mib=mib,
        compute_capability=COMPUTE_CAPABILITY[name],
        architecture=architecture,
        cpus=cpus,
        ram_mib=ram_gib * 1024,
    )


MACHINES = {
    "g4dn.xlarge": machine("t4", 1, 16384, 4, 16),
    "g5g.xlarge": machine("t4g", 1, 16384, 4, 8, "arm64"),
    "g5.xlarge": machine("a10g", 1, 22888, 4, 16),
    "g5.12xlarge": machine("a10g", 4, 22888, 48, 192),
    "p5.48xlarge": machine("h100", 8, 81920, 192, 2048),
}
ON_DEMAND = {"g4dn.xlarge": 0.5, "g5g.xlarge": 0.4, "g5.xlarge": 1.0, "g5.12xlarge": 6.0, "p5.48xlarge": 56.0}
CATALOGUE = Catalogue(
    machines=MACHINES,
    zones={name: ["a", "b"] for name in MACHINES},
    on_demand=ON_DEMAND,
    spot={name: price / 4 for name, price in ON_DEMAND.items()},
)


def node(instance_type, capacity="on-demand", *, labels=None, taints=(), allocatable=None, ready=True, **spec):
    name = f"node-{next(_serial)}"
    own = {"kubernetes.io/hostname": name, "node.kubernetes.io/instance-type": instance_type}
    if capacity:
        own["karpenter.sh/capacity-type"] = capacity
    return {
        "metadata": {"name": name, "labels": own | (labels or {})},
        "spec": {"taints": [{"key": GPU, "effect": "NoSchedule"}, *taints], **spec},
        "status": {
            "allocatable": {"cpu": "8", "memory": "32Gi"} | (allocatable or {GPU: str(MACHINES[instance_type].gpus)}),
            "conditions": [{"type": "Ready", "status": str(ready)}],
        },
    }


def pod(on, gpus, phase="Running", resource=GPU):
    where = {"nodeName": on["metadata"]["name"]} if on else {}
    container = {"name": "server", "resources": {"limits": {resource: str(gpus)}}}
    return {"metadata": {}, "spec": {"containers": [container], **where}, "status": {"phase": phase}}


def pool(*requirements, name="gpu", limits=None, used=None, taints=(), labels=None, **spec):
    template = {
        "metadata": {"labels": labels or {}},
        "spec": {
            "requirements": [{"key": key, "operator": how, "values": values} for key, how, *values in requirements],
            "taints": list(taints),
        },
    }
    return {
        "metadata": {"name": name},
        "spec": {"template": template, "limits": limits, **spec},
        "status": {"resources": used},
    }


def only(*types):
    return ("node.kubernetes.io/instance-type", "In", *types)


def inventory(nodes=(), pods=(), pools=(), catalogue=CATALOGUE):
    return take_inventory(nodes, pods, pools, catalogue)
