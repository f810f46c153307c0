"""The Kubernetes kinds that we write or read."""

from dataclasses import dataclass
from typing import NamedTuple

from inferfleet.model.base import Json


@dataclass(frozen=True)
class Kind:
    name: str
    group: str
    version: str
    plural: str

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def header(self) -> Json:
        return {"apiVersion": self.api_version, "kind": self.name}

    def path(self, namespace: str) -> str:
        """An empty namespace means all of them, or a kind that has none."""
        within = f"/namespaces/{namespace}" if namespace else ""
        return f"/{'apis' if self.group else 'api'}/{self.api_version}{within}/{self.plural}"


class Ref(NamedTuple):
    kind: Kind
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind.name} {self.namespace}/{self.name}"


Objects = dict[Ref, Json]

DEPLOYMENT = Kind("Deployment", "apps", "v1", "deployments")
SERVICE = Kind("Service", "", "v1", "services")
BUDGET = Kind("PodDisruptionBudget", "policy", "v1", "poddisruptionbudgets")
ROUTE = Kind("HTTPRoute", "gateway.networking.k8s.io", "v1", "httproutes")
GRANT = Kind("ReferenceGrant", "gateway.networking.k8s.io", "v1beta1", "referencegrants")
# AWS's load balancer controller serves `v1` only from its release 3.5.
TARGET_GROUP = Kind("TargetGroupConfiguration", "gateway.k8s.aws", "v1beta1", "targetgroupconfigurations")
GATEWAY_CLASS = Kind("GatewayClass", ROUTE.group, "v1", "gatewayclasses")
LOAD_BALANCER = Kind("LoadBalancerConfiguration", "gateway.k8s.aws", TARGET_GROUP.version, "loadbalancerconfigurations")
BINDING = Kind("TargetGroupBinding", "elbv2.k8s.aws", "v1beta1", "targetgroupbindings")
GANG = Kind("LeaderWorkerSet", "leaderworkerset.x-k8s.io", "v1", "leaderworkersets")
CONFIG_MAP = Kind("ConfigMap", "", "v1", "configmaps")
SECRET = Kind("Secret", "", "v1", "secrets")
JOB = Kind("Job", "batch", "v1", "jobs")
NODE = Kind("Node", "", "v1", "nodes")
NODE_POOL = Kind("NodePool", "karpenter.sh", "v1", "nodepools")
NODE_CLASSES = (
    Kind("NodeClass", "eks.amazonaws.com", "v1", "nodeclasses"),
    Kind("EC2NodeClass", "karpenter.k8s.aws", "v1", "ec2nodeclasses"),
)
POD_IDENTITY_AGENT = Ref(Kind("DaemonSet", "apps", "v1", "daemonsets"), "kube-system", "eks-pod-identity-agent")
POD_METRICS = Kind("PodMetrics", "metrics.k8s.io", "v1beta1", "pods")
POD = Kind("Pod", "", "v1", "pods")
EVENT = Kind("Event", "", "v1", "events")

WORKLOADS = (DEPLOYMENT, GANG)
# A cluster may well lack these, and then simply has none.
OPTIONAL = (GANG,)
