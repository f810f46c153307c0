"""The router's own objects, which are all in its namespace."""

from collections.abc import Sequence

from inferfleet.decide.cluster.traffic import traffic_in
from inferfleet.decide.render.nodes import toleration_list
from inferfleet.decide.render.pod import filled
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.kinds import BUDGET, CONFIG_MAP, DEPLOYMENT, SERVICE, Kind, Objects, Ref
from inferfleet.model.names import (
    COMPONENT,
    INSTALLATION,
    INSTANCE,
    MANAGED_BY,
    MANAGER,
    REVISION,
    ROUTER,
    SERVES,
    SERVICE_PORT,
    SERVING_PORT,
    digest,
)
from inferfleet.model.resources import Resources
from inferfleet.router import shipping, table
from inferfleet.weights.shipping import IMAGE

# This label is on the ConfigMaps that carry the router's program, and its value is their name.
PART = "inferfleet.io/router-part"
# This annotation is a digest of what we applied, since the API server changes an object as it stores it.
APPLIED = "inferfleet.io/applied"
_PROGRAM, _SCRATCH = "/opt/inferfleet", "/scratch"


def router_kinds(settings: Settings, cluster: str) -> list[Kind]:
    service = service_ref(settings)
    leading = (ref.kind for one in traffic_in(settings.clusters[cluster]) for ref in one.router_objects(service, 0))
    return list(dict.fromkeys([CONFIG_MAP, DEPLOYMENT, SERVICE, BUDGET, *leading]))


def service_ref(settings: Settings) -> Ref:
    return Ref(SERVICE, settings.router_namespace, ROUTER)


def router_labels(settings: Settings) -> dict[str, str]:
    return {MANAGED_BY: MANAGER, INSTALLATION: settings.installation, COMPONENT: ROUTER}


def as_selector(labels: dict[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in labels.items())


def router_object(settings: Settings, ref: Ref, content: Json, labels: dict[str, str] | None = None) -> Json:
    metadata = {
        "name": ref.name,
        "namespace": ref.namespace,
        "labels": router_labels(settings) | (labels or {}),
        "annotations": {APPLIED: digest(content)},
    }
    return ref.kind.header | {"metadata": metadata} | content


def router_objects(settings: Settings, cluster: str, replicas: int, parts: Sequence[str]) -> Objects:
    """`parts` name the ConfigMaps of the program. The pods come last, since an ALB gates only those made after it."""
    service, labels, shutdown = service_ref(settings), router_labels(settings), settings.router.shutdown_seconds
    port = {"name": SERVING_PORT, "port": SERVICE_PORT, "protocol": "TCP", "targetPort": SERVING_PORT}
    specs: dict[Ref, Json] = {service: {"selector": labels, "ports": [port]}}
    for traffic in traffic_in(settings.clusters[cluster]):
        specs |= traffic.router_objects(service, shutdown)
    specs[service._replace(kind=BUDGET)] = {
        "selector": {"matchLabels": labels},
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    specs[service._replace(kind=DEPLOYMENT)] = {
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "template": _template(settings, cluster, parts),
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "revisionHistoryLimit": 2,
    }
    return {ref: router_object(settings, ref, {"spec": spec}) for ref, spec in specs.items()}


def config_of(settings: Settings, cluster: str) -> table.Config:
    region, labels = settings.region_of(cluster), router_labels(settings)
    others = {id: one.url for id, one in settings.clusters.items() if id != cluster and one.url}
    # A region's name starts with its continent and its side of that, so names that start alike are near each other.
    starts = (region.partition("-")[0], region.rpartition("-")[0], region)
    nearest_first = sorted(others, key=lambda id: [not settings.region_of(id).startswith(one) for one in starts])
    return table.Config(
        region=region,
        namespace=settings.router_namespace,
        namespaces=settings.allowed_namespaces,
        selector=as_selector({name: labels[name] for name in (MANAGED_BY, INSTALLATION)}),
        own_selector=as_selector(labels),
        endpoint_label=INSTANCE,
        revision_label=REVISION,
        serves_label=SERVES,
        require_keys=settings.router.authentication == "keys",
        peers={other: others[other] for other in nearest_first},
        queue_url=Resources(settings).queue_url(cluster),
    )


def _template(settings: Settings, cluster: str, parts: Sequence[str]) -> Json:
    router, labels, timings = settings.router, router_labels(settings), settings.timings
    # A stopping pod serves on until the slowest of its gateways has noticed.
    drains = (traffic.drain_seconds(timings) for traffic in traffic_in(settings.clusters[cluster]))
    pre_stop = round(max([timings.pre_stop_seconds, *drains]))
    volumes: list[Json] = [{"name": "scratch", "emptyDir": {}}]
    mounts: list[Json] = [{"name": "scratch", "mountPath": _SCRATCH}]
    if not router.image:
        volumes.append({"name": "program", "projected": {"sources": [{"configMap": {"name": one}} for one in parts]}})
        mounts.append({"name": "program", "mountPath": _PROGRAM, "readOnly": True})
    start = ["-m", "inferfleet.router"] if router.image else ["-I", "-B", f"{_PROGRAM}/{shipping.BOOT_FILE}", _SCRATCH]
    container = {
        "name": ROUTER,
        "image": router.image or settings.weights.image or IMAGE,
        "command": ["python3", *start],
        "env": [
            {"name": table.CONFIG_VARIABLE, "value": table.dumps(config_of(settings, cluster)).replace("$", "$$")},
            {"name": table.POD_VARIABLE, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.uid"}}},
        ],
        "ports": [
            {"name": SERVING_PORT, "containerPort": table.PORT, "protocol": "TCP"},
            {"name": "metrics", "containerPort": table.ADMIN_PORT, "protocol": "TCP"},
        ],
        "startupProbe": _probe("/ready", period=1, failures=300),
        "readinessProbe": _probe("/ready", period=5, failures=3),
        "livenessProbe": _probe("/alive", period=10, failures=6),
        "lifecycle": {"preStop": {"sleep": {"seconds": pre_stop}}},
        "resources": {"requests": {"cpu": "500m", "memory": "256Mi"}, "limits": {"memory": "1Gi"}},
        "volumeMounts": mounts,
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    spread = {"maxSkew": 1, "labelSelector": {"matchLabels": labels}, "matchLabelKeys": ["pod-template-hash"]}
    pod = {
        "serviceAccountName": ROUTER,
        "enableServiceLinks": False,
        "containers": [container],
        "volumes": volumes,
        "terminationGracePeriodSeconds": pre_stop + router.shutdown_seconds,
        "nodeSelector": {"kubernetes.io/arch": router.architecture, **router.node_selector},
        "tolerations": toleration_list(router.tolerations),
        "topologySpreadConstraints": [
            spread | {"topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "ScheduleAnyway"},
            spread
            | {
                "topologyKey": "kubernetes.io/hostname",
                "whenUnsatisfiable": "DoNotSchedule",
                "nodeTaintsPolicy": "Honor",
            },
        ],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65534,
            "fsGroup": 65534,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    scraping = {"prometheus.io/scrape": "true", "prometheus.io/port": str(table.ADMIN_PORT)}
    return {"metadata": {"labels": labels, "annotations": scraping}, "spec": filled(pod)}


def _probe(path: str, *, period: int, failures: int) -> Json:
    get = {"path": path, "port": table.ADMIN_PORT}
    return {"httpGet": get, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}
