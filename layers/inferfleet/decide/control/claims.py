"""Things that endpoints compete for: ingress paths, room on load balancers, and GPUs.

A ledger is written in the same transaction as the endpoint's record, so two endpoints cannot both win.
"""

from collections import Counter

from inferfleet.decide.control.world import World
from inferfleet.model.api.item import PATH_ROOT
from inferfleet.model.api.settings import TARGET_GROUPS_PER_ENDPOINT, Gateway
from inferfleet.model.failure import Code, FailureError
from inferfleet.model.state.cluster import Holding
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.placement import Choice


def _path_ledger(path: str) -> str:
    """Paths that could overlap share a ledger; those with the default form have one each."""
    segments = path.split("/")
    return "path:" + "/".join(segments[: 3 if path.startswith(f"{PATH_ROOT}/") else 2])


def check_path(endpoint: Endpoint, path: str, world: World) -> None:
    for holder, held in world.ledger(_path_ledger(path)).holders.items():
        if holder != endpoint.name and (f"{path}/".startswith(f"{held}/") or held.startswith(f"{path}/")):
            raise FailureError(Code.PATH_TAKEN, f"ingress_path: {path} equals or shadows {held}, of endpoint {holder}")


def gateway_for(endpoint: Endpoint, region: str, world: World, present: str | None = None) -> Gateway | None:
    """The gateway that the endpoint is on, since moving changes its URL; otherwise the first with room."""
    gateways = world.settings.clusters[region].gateways
    site = endpoint.sites.get(region)
    if present is None and site and site.assignment.gateway:
        present = site.assignment.gateway.key
    if kept := next((gateway for gateway in gateways if gateway.key == present), None):
        return kept
    for gateway in gateways:
        if gateway.controller != "alb":
            return gateway
        used = Counter(world.ledger(f"gateways:{region}").holders.values())[gateway.key]
        if (used + 1) * TARGET_GROUPS_PER_ENDPOINT <= gateway.target_groups:
            return gateway
    if not gateways:
        return None
    raise FailureError(
        Code.GATEWAY_FULL,
        f"target_regions: no room in {region}: an endpoint takes {TARGET_GROUPS_PER_ENDPOINT} target groups, a load "
        f"balancer has at most 100, and {', '.join(g.key for g in gateways)} is full; add a gateway to the settings",
    )


def gpu_ledger(region: str) -> str:
    return f"gpus:{region}"


def _holding(endpoint: Endpoint, choice: Choice, world: World) -> str:
    site, held = endpoint.sites[choice.region], endpoint.claims.get(gpu_ledger(choice.region))
    ready_at = Holding.model_validate_json(held).ready_at if held else None
    if ready_at is None and site.change is None:
        ready_at = world.now
    return Holding(gpus=site.assignment.gpus, uses=choice.uses, ready_at=ready_at).model_dump_json()


def record_claims(endpoint: Endpoint, world: World) -> None:
    """Makes the ledgers say what the endpoint now uses."""
    used = {
        f"gateways:{region}": site.assignment.gateway.key
        for region, site in endpoint.sites.items()
        if site.assignment.gateway and site.assignment.gateway.controller == "alb"
    }
    for choice in (*endpoint.placed.chosen, *endpoint.placed.leaving) if endpoint.placed else ():
        if choice.region in endpoint.sites:
            used[gpu_ledger(choice.region)] = _holding(endpoint, choice, world)
    if endpoint.intent and not endpoint.gone:
        used[_path_ledger(endpoint.intent.path)] = endpoint.intent.path
    for name in used.keys() | endpoint.claims.keys():
        if used.get(name) != endpoint.claims.get(name):
            holders = world.ledger(name).holders
            if name in used:
                holders[endpoint.name] = used[name]
            else:
                holders.pop(endpoint.name, None)
            world.changed_ledgers.add(name)
    endpoint.claims = used
