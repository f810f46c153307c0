"""What a cluster's administrator applies once: the namespaces, and the least access that the functions need."""

from collections import defaultdict

from inferfleet.decide.cluster.router.objects import router_kinds
from inferfleet.decide.cluster.traffic import owned_kinds, traffic_in
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.kinds import (
    CONFIG_MAP,
    EVENT,
    NODE,
    NODE_CLASSES,
    NODE_POOL,
    POD,
    POD_IDENTITY_AGENT,
    POD_METRICS,
    ROUTE,
    SECRET,
    Kind,
)
from inferfleet.model.names import ROUTER
from inferfleet.model.resources import Resources

RBAC = "rbac.authorization.k8s.io"
_POD_PROXY = {"apiGroups": [""], "resources": ["pods/proxy"], "verbs": ["get"]}


def _rules(kinds: list[Kind], *verbs: str) -> list[Json]:
    by_group = defaultdict(list)
    for kind in dict.fromkeys(kinds):
        by_group[kind.group].append(kind.plural)
    return [{"apiGroups": [group], "resources": plurals, "verbs": list(verbs)} for group, plurals in by_group.items()]


def _granted(name: str, namespace: str | None, holder: str | Json, rules: list[Json]) -> list[Json]:
    """`holder` is a group's name, or a whole subject."""
    kind = "Role" if namespace else "ClusterRole"
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    head = {"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": metadata}
    binding = {
        "kind": f"{kind}Binding",
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
        "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": holder} if isinstance(holder, str) else holder],
    }
    return [head | {"rules": rules}, head | binding]


def _named(group: str, plural: str, names: list[str]) -> list[Json]:
    return [{"apiGroups": [group], "resources": [plural], "resourceNames": names, "verbs": ["get"]}] if names else []


def _for_doctor(settings: Settings, cluster_id: str) -> list[Json]:
    """These are cluster-wide, since a gateway's namespace may not exist yet and its class's settings may be in any."""
    cluster, resources = settings.clusters[cluster_id], Resources(settings)
    rules = _rules([NODE, NODE_POOL], "list") + _rules(list(NODE_CLASSES), "get")
    rules += _named(POD_IDENTITY_AGENT.kind.group, POD_IDENTITY_AGENT.kind.plural, [POD_IDENTITY_AGENT.name])
    rules += _named(ROUTE.group, "gateways", sorted({gateway.name for gateway in cluster.gateways}))
    if inspected := [kind for traffic in traffic_in(cluster) for kind in traffic.inspected]:
        namespaces = settings.allowed_namespaces + [settings.router_namespace] * settings.router.enabled
        rules += _named("", "namespaces", namespaces) + _rules(inspected, "get")
    return _granted(f"{resources.prefix}-doctor", None, resources.kubernetes_group("reconcile"), rules)


def _for_router(settings: Settings, cluster_id: str) -> list[Json]:
    """The router can only read. Of Secrets it can get one by name, for an engine's own key, and list none."""
    resources, home, kinds = Resources(settings), settings.router_namespace, router_kinds(settings, cluster_id)
    account, name = {"name": ROUTER, "namespace": home}, f"{resources.prefix}-{ROUTER}"
    subject, watching = account | {"kind": "ServiceAccount"}, _rules([CONFIG_MAP, POD], "list", "watch")
    rules = {
        "reconcile": _rules(kinds, "get", "list", "create", "patch", "delete") + _rules([POD], "list"),
        "survey": [*_rules([*kinds, POD], "list"), _POD_PROXY],
    }
    objects = [_namespace(home, "restricted"), {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account}]
    for handler, granted in rules.items():
        objects += _granted(resources.function(handler), home, resources.kubernetes_group(handler), granted)
    objects += _granted(name, home, subject, watching)
    for namespace in settings.allowed_namespaces:
        objects += _granted(name, namespace, subject, watching + _rules([CONFIG_MAP, SECRET], "get"))
    return objects


def _namespace(name: str, security: str) -> Json:
    labels = {
        "pod-security.kubernetes.io/enforce": security,
        "elbv2.k8s.aws/pod-readiness-gate-inject": "enabled",
        "eks.amazonaws.com/pod-readiness-gate-inject": "enabled",
    }
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def cluster_access(settings: Settings, cluster_id: str, *, count_gpus: bool = False) -> list[Json]:
    """Counting free GPUs means listing every pod, whose specs may hold other teams' plain env values."""
    cluster, resources = settings.clusters[cluster_id], Resources(settings)
    owned, listed = owned_kinds(cluster), [kind for traffic in traffic_in(cluster) for kind in traffic.listed]
    rules = {
        "reconcile": [
            *_rules(owned, "get", "list", "create", "patch", "delete"),
            *_rules(listed, "list"),
            *_rules([POD], "list", "delete"),
            *_named("", "persistentvolumeclaims", [cluster.model_claim] if cluster.model_claim else []),
        ],
        "survey": [
            *_rules([*owned, POD], "list", "watch"),
            *_rules([EVENT, POD_METRICS, *listed], "list"),
            _POD_PROXY,
        ],
    }
    # Pod Security has no level between the two, so with an exception our own policy is the finer check.
    security = "privileged" if settings.allowed_pod_privileges else "baseline"
    objects: list[Json] = []
    for namespace in settings.allowed_namespaces:
        objects.append(_namespace(namespace, security))
        account = {"name": resources.weights_account, "namespace": namespace}
        objects.append({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
        for handler, granted in rules.items():
            objects += _granted(resources.function(handler), namespace, resources.kubernetes_group(handler), granted)
    name, survey = resources.function("survey"), resources.kubernetes_group("survey")
    objects += _granted(name, None, survey, _rules([NODE, NODE_POOL], "list")) + _for_doctor(settings, cluster_id)
    objects += _for_router(settings, cluster_id) if settings.router.enabled else []
    return objects + (_granted(f"{name}-pods", None, survey, _rules([POD], "list")) if count_gpus else [])
