"""Whether an endpoint can have a path and a model name, and which gateway has room for it."""

from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.api.item import overlap
from inferfleet.model.api.settings import TARGET_GROUPS_PER_ENDPOINT, Gateway
from inferfleet.model.failure import Code, FailureError
from inferfleet.model.state import keys


def check_path(snapshot: Snapshot, path: str) -> None:
    """A path that a cluster routes is taken too, though a lost state table has forgotten its holder."""
    name, key = snapshot.record.name, keys.paths(path)
    routed = [
        pair for cluster in snapshot.clusters.values() if cluster.heartbeat for pair in cluster.heartbeat.paths.items()
    ]
    if snapshot.record.footprint.claims.get(key.name) == path or (name, path) in routed:
        return
    for holder, held in (*snapshot.get_or_empty(key).holders.items(), *routed):
        if holder != name and overlap(path, held):
            raise FailureError(Code.PATH_TAKEN, f"ingress_path: {path} equals or shadows {held}, of endpoint {holder}")


def check_model_name(snapshot: Snapshot, model: str) -> None:
    key = keys.model_name(model)
    if key.name in snapshot.record.footprint.claims:
        return
    if holder := next((one for one in snapshot.get_or_empty(key).holders if one != snapshot.record.name), None):
        message = f"spec.model_name: callers reach endpoint {holder} as {model}; give this one another model_name"
        raise FailureError(Code.MODEL_NAME_TAKEN, message)


def gateway_for(snapshot: Snapshot, cluster: str, present: str | None = None) -> Gateway | None:
    """The gateway that the endpoint is on, since moving changes its URL; otherwise the first with room.

    The router is on every gateway and takes no room for an endpoint, so one that leaves it has to find some.
    """
    gateways, deployment = snapshot.settings.clusters[cluster].gateways, snapshot.record.deployments.get(cluster)
    if present is None and deployment and deployment.assignment.gateway:
        present = deployment.assignment.gateway.key
    kept = [gateway for gateway in gateways if gateway.key == present]
    if snapshot.settings.router.enabled:
        return next(iter(kept or gateways), None)
    if kept and not (deployment and deployment.assignment.through_router):
        return kept[0]
    for gateway in (*kept, *gateways):
        if gateway.controller != "alb":
            return gateway
        used = list(snapshot.get_or_empty(keys.gateways(cluster)).holders.values()).count(gateway.key)
        if (used + 1) * TARGET_GROUPS_PER_ENDPOINT <= gateway.target_groups:
            return gateway
    if not gateways:
        return None
    raise FailureError(
        Code.GATEWAY_FULL,
        f"target_regions: no room in {snapshot.settings.place_of(cluster)}: an endpoint takes "
        f"{TARGET_GROUPS_PER_ENDPOINT} target groups, a load balancer has at most 100, and "
        f"{', '.join(gateway.key for gateway in gateways)} is full; add a gateway to the settings",
    )
