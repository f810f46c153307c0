"""What a cluster's administrator would have set up, and the proof that the cluster works."""

import asyncio
import logging
from collections.abc import Callable, Iterator

from inferfleet.decide.cluster.rbac import cluster_access
from inferfleet.model.api.settings import Gateway
from inferfleet.model.base import Json
from inferfleet.model.kinds import DEPLOYMENT, POD, Kind
from inferfleet.model.names import ROUTER
from inferfleet_sandbox.plan import Plan, Site
from inferfleet_sandbox.standins import crds, extension, usage
from inferfleet_sandbox.standins.api import MERGE, Api, now, path_of
from inferfleet_sandbox.standins.gangs import admission
from inferfleet_sandbox.standins.nodes import nodes
from inferfleet_sandbox.standins.routing import CONTROLLERS

log = logging.getLogger(__name__)
NAMESPACE = Kind("Namespace", "", "v1", "namespaces")
ACCOUNT = Kind("ServiceAccount", "", "v1", "serviceaccounts")
CLAIM = Kind("PersistentVolumeClaim", "", "v1", "persistentvolumeclaims")
TRAEFIK = "traefik.io/gateway-controller"


async def install(api: Api, plan: Plan, site: Site) -> None:
    settings, cluster = plan.settings, plan.settings.clusters[site.id]
    await _until(api, "/readyz", lambda found: found is not None)
    custom = crds.custom_kinds(cluster.nodes)
    await asyncio.gather(*map(api.create, crds.definitions(custom, plan.crds, whole_gateway_api=plan.traefik)))
    position = list(plan.sites).index(site.id)
    await asyncio.gather(*map(api.create, nodes(site.region, position, cluster.nodes, plan.gpus)))
    for thing in cluster_access(settings, site.id, count_gpus=True):
        await api.create(thing)
    for namespace in settings.allowed_namespaces:
        for name in settings.allowed_service_accounts:
            await api.create(_object(ACCOUNT, namespace, name))
        for thing in _shared_volume(namespace, cluster.model_claim) if cluster.model_claim else ():
            await api.create(thing)
    for kind in custom:
        await _until(api, path_of(kind), lambda found: found is not None)
    # For five seconds after a definition appears, the API server holds each create for two. Better now than later.
    gateways = (_gateway(api, gateway, site, plan.traefik) for gateway in cluster.gateways)
    await asyncio.gather(_extend(api, site), *gateways)


async def _extend(api: Api, site: Site) -> None:
    await api.create(_object(NAMESPACE, "", extension.SERVICE["metadata"]["namespace"]))
    await api.create(extension.SERVICE)
    await api.create(admission.configuration(site))
    await usage.register(api)


async def prove(api: Api, plan: Plan, site: Site) -> None:
    """Return once a Deployment has come and gone, which takes every controller, the scheduler and the kubelet."""
    cluster = plan.settings.clusters[site.id]
    for namespace in ["default", *plan.settings.allowed_namespaces]:
        await _until(api, path_of(ACCOUNT, namespace, "default"), bool)
    labels = {"app": "first"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "first", "image": "first"}]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    await api.create(_object(DEPLOYMENT, "default", "first", spec=spec))
    deployment = path_of(DEPLOYMENT, "default", "first")
    await _until(api, deployment, lambda found: bool(found and found["status"].get("readyReplicas")))
    await api.call("DELETE", deployment)
    await _until(api, path_of(POD, "default"), lambda found: bool(found and not found["items"]))
    for namespace in plan.settings.allowed_namespaces if cluster.model_claim else ():
        claim = path_of(CLAIM, namespace, cluster.model_claim or "")
        await _until(api, claim, lambda found: bool(found and found["status"]["phase"] == "Bound"))
    for gateway in cluster.gateways if plan.traefik else ():
        await _until(api, path_of(crds.GATEWAY, gateway.namespace, gateway.name), _programmed)
    if plan.settings.router.enabled:
        router, wanted = path_of(DEPLOYMENT, plan.settings.router_namespace, ROUTER), plan.settings.router.min_replicas
        await _until(api, router, lambda found: bool(found and found["status"].get("readyReplicas", 0) >= wanted))


def _programmed(gateway: Json | None) -> bool:
    conditions = (gateway or {}).get("status", {}).get("conditions", [])
    return any(condition["type"] == "Programmed" and condition["status"] == "True" for condition in conditions)


async def _until(api: Api, path: str, reached: Callable[[Json | None], bool]) -> None:
    log.info("waiting for %s", path)
    while not reached(await api.get(path)):
        await asyncio.sleep(0.1)


def _object(kind: Kind, namespace: str, name: str, **content: Json) -> Json:
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, **content}


def _shared_volume(namespace: str, claim: str) -> Iterator[Json]:
    name, size = f"{namespace}-{claim}", {"storage": "1Ti"}
    shared = {"accessModes": ["ReadWriteMany", "ReadOnlyMany"], "storageClassName": ""}
    volume = shared | {"capacity": size, "csi": {"driver": "efs.csi.aws.com", "volumeHandle": name}}
    yield _object(Kind("PersistentVolume", "", "v1", "persistentvolumes"), "", name, spec=volume)
    yield _object(CLAIM, namespace, claim, spec=shared | {"volumeName": name, "resources": {"requests": size}})


async def _gateway(api: Api, gateway: Gateway, site: Site, traefik: bool) -> None:
    listener = {
        "name": gateway.section_name or "http",
        "protocol": "HTTP",
        "port": site.gateway_port,
        "allowedRoutes": {"namespaces": {"from": "All"}},
    }
    controller = {"controllerName": TRAEFIK if traefik else CONTROLLERS[gateway.controller]}
    spec = {"gatewayClassName": gateway.controller, "listeners": [listener]}
    await api.create(_object(NAMESPACE, "", gateway.namespace))
    await asyncio.gather(
        api.create(_object(crds.GATEWAY_CLASS, "", gateway.controller, spec=controller)),
        api.create(_object(crds.GATEWAY, gateway.namespace, gateway.name, spec=spec)),
    )
    if not traefik:
        done = {
            "type": "Programmed",
            "status": "True",
            "reason": "Programmed",
            "message": "",
            "lastTransitionTime": now(),
        }
        path = f"{path_of(crds.GATEWAY, gateway.namespace, gateway.name)}/status"
        await api.write("PATCH", path, {"status": {"conditions": [done]}}, MERGE, agent="gateway")
