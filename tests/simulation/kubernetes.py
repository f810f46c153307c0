"""The shapes of Kubernetes objects: nodes and pods as the API gives them, and the selectors that choose them."""

import functools
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime

INSTANCE, REVISION = "app.kubernetes.io/instance", "inferfleet.io/revision"
INSTALLATION = "inferfleet.io/installation"
GPU, INSTANCE_TYPE = "nvidia.com/gpu", "node.kubernetes.io/instance-type"
LWS = "leaderworkerset.sigs.k8s.io"


@functools.lru_cache(maxsize=1024)
def parse_selector(text):
    """Gives a label or field selector's terms as (key, operator, values)."""
    terms = []
    for term in re.findall(r"(?:[^,(]|\([^)]*\))+", text):
        if found := re.fullmatch(r"\s*(\S+?)\s*(!=|==?| in | notin )\s*\(?([^)]*)\)?", term):
            operator = "NotIn" if found[2].strip() in ("!=", "notin") else "In"
            terms.append((found[1], operator, {value.strip() for value in found[3].split(",")}))
        else:
            terms.append((term.lstrip("!"), "DoesNotExist" if term.startswith("!") else "Exists", ()))
    return terms


def terms_of(selector):
    """Gives the same terms for a selector that is written as an object."""
    equal = [(key, "In", (value,)) for key, value in selector.get("matchLabels", {}).items()]
    return equal + [(one["key"], one["operator"], one.get("values")) for one in selector.get("matchExpressions", [])]


def matches(terms, labels):
    for key, operator, values in terms:
        found = labels.get(key) in values if operator in ("In", "NotIn") else key in labels
        if found != (operator in ("In", "Exists")):
            return False
    return True


def field_of(live, path):
    for step in path.split("."):
        live = (live or {}).get(step)
    if path == "spec.unschedulable":
        return str(bool(live)).lower()
    return live or ""


def label(live, key):
    return live["metadata"].get("labels", {}).get(key)


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


@dataclass(eq=False)
class Node:
    name: str
    gpus: int
    capacity_type: str
    cordoned_at: float | None = None
    draining: bool = False

    @functools.cached_property
    def labels(self):
        card = {"gpu-manufacturer": "nvidia", "gpu-name": "a10g", "gpu-memory": "24576"}
        return {
            INSTANCE_TYPE: f"g.{self.gpus}",
            "kubernetes.io/hostname": self.name,
            "kubernetes.io/arch": "amd64",
            "karpenter.sh/capacity-type": self.capacity_type,
            "eks.amazonaws.com/capacityType": self.capacity_type.upper().replace("-", "_"),
            **{
                f"{vendor}/instance-{trait}": value
                for vendor in ("eks.amazonaws.com", "karpenter.k8s.aws")
                for trait, value in card.items()
            },
        }

    def json(self):
        return {
            "metadata": {"name": self.name, "labels": self.labels},
            "spec": {} if self.cordoned_at is None else {"unschedulable": True},
            "status": {
                "allocatable": {GPU: str(self.gpus), "cpu": "64", "memory": "500Gi"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }


@dataclass(eq=False)
class Pod:
    """Its phase is pending, loading, ready, sick, crashed or terminating."""

    name: str
    uid: str
    workload: tuple
    labels: dict
    spec: dict
    created: float
    index: int | None = None
    group: list = field(default_factory=list, repr=False)
    """The pods of its replica, the leader first."""
    phase: str = "pending"
    due: float | None = None
    """When its phase ends by itself."""
    node: Node | None = None
    restarts: int = 0
    crashing: bool = False
    why_pending: str = ""
    cached: dict | None = None

    def __post_init__(self):
        server = self.spec["containers"][0]
        self.endpoint, self.revision, self.image = self.labels[INSTANCE], self.labels[REVISION], server["image"]
        self.namespace, self.ip = self.workload[1], f"ip-of-{self.uid}"
        self.gpus = int(server.get("resources", {}).get("limits", {}).get(GPU, 0))

    @property
    def serves(self):
        """Whether it takes requests: it is the leader of a replica whose pods are all ready."""
        return self.phase == "ready" and self.group[0] is self and all(pod.phase == "ready" for pod in self.group)

    def suits(self, node):
        affinity = self.spec.get("affinity", {}).get("nodeAffinity", {})
        required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [{}])
        return self.spec.get("nodeSelector", {}).items() <= node.labels.items() and any(
            matches(terms_of(term), node.labels) for term in required
        )

    def json(self):
        if self.cached is None:
            metadata = {"name": self.name, "namespace": self.namespace, "uid": self.uid, "labels": self.labels}
            metadata["creationTimestamp"] = timestamp(self.created)
            if self.phase == "terminating":
                metadata["deletionTimestamp"] = timestamp(self.due)
            spec = self.spec | ({"nodeName": self.node.name} if self.node else {})
            self.cached = {"metadata": metadata, "spec": spec, "status": self._status()}
        return self.cached

    def _status(self):
        if self.node is None:
            waiting = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            waiting |= {"message": self.why_pending, "lastTransitionTime": timestamp(self.created)}
            return {"phase": "Pending", "conditions": [waiting]}
        ready = self.phase == "ready"
        server = {"name": "server", "image": self.image, "ready": ready, "restartCount": self.restarts}
        exited = {"terminated": {"exitCode": 1, "reason": "Error"}}
        if self.phase != "crashed":
            server["state"] = {"running": {}}
        elif self.restarts:
            server |= {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": exited}
        else:
            server["state"] = exited
        conditions = [{"type": "PodScheduled", "status": "True"}, {"type": "Ready", "status": str(ready)}]
        return {"phase": "Running", "conditions": conditions, "containerStatuses": [server], "podIP": self.ip}
