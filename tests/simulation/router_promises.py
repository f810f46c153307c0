"""What the router adds to the promises, as invariants like those of `promises.py`."""

from tests.simulation import intent
from tests.simulation.cluster import Write
from tests.simulation.endpoint import region_of
from tests.simulation.kubernetes import INSTANCE, label
from tests.simulation.promises import removals
from tests.simulation.routers import ENTRY, KeyChange, RouterWrite, entry_of
from tests.simulation.world import TableLoss


def no_pod_goes_while_a_router_sends_to_it(audit):
    """Promise 4: a revision's last pod stays until every router pod has taken its weight away."""
    for leader, past, here, cluster in removals(audit):
        name, revision = leader.endpoint, leader.revision
        usual = here.level and not (here.harmed or here.crowded or revision in past.failed)
        others = [pod.revision for pod in cluster.serving(name)]
        carried = not cluster.owned(name, "HTTPRoute") and audit.world.settings.get("router")
        if usual and carried and others and revision not in others:
            for table in cluster.routers.tables():
                weights = {arm["revision"]: arm["weight"] for arm in table.get(name, {}).get("arms", [])}
                assert not weights.get(revision), f"a router in {cluster.id} still sends to {revision} of {name}"


def turning_the_router_loses_no_request(audit):
    """Promise 3: an endpoint's one way in goes only when the other is there."""
    for region, kind, before, after in audit.recent(Write):
        cluster, name = audit.world.clusters[region], label(before or after, INSTANCE)
        staying = audit.pasts[name].fewest_replicas(region) and any(cluster.replicas(name).values())
        if (
            after is None
            and staying
            and not cluster.owned(name, "HTTPRoute")
            and audit.world.settings["clusters"][region].get("gateways")
        ):
            if kind == "HTTPRoute":
                assert cluster.routers.deployment, f"{name} lost its route in {region}, which has no router"
            if kind == "HTTPRoute" or label(before, ENTRY):
                assert name in cluster.routers.routes(), f"{name} has no way in in {region}"
    for region, kind, _, after in audit.recent(RouterWrite):
        if kind == "Deployment" and after is None:
            assert not audit.world.clusters[region].routers.routes(), f"the router in {region} went while in use"


def nothing_passes_the_router_by(audit):
    """While the setting has always been on, no fault gives an endpoint a route of its own, which asks for no key."""
    audit.always_routed &= bool(audit.world.settings.get("router"))
    assert not (audit.always_routed and any(one.kind == "HTTPRoute" for one in audit.recent(Write)))


def a_key_changes_only_by_a_command(audit):
    """No lost or restored table takes a key from a cluster, or gives a revoked one back."""
    for _, _, before, after in audit.recent(RouterWrite):
        if before and label(before, ENTRY) == "key":
            assert after or not audit.world.cluster_settings.get("router"), "a key was dropped"
            assert not after or entry_of(after)["changed_at"] >= entry_of(before)["changed_at"], "a key went back"
    for happening in audit.news:
        if isinstance(happening, TableLoss):
            audit.keys = {}
        elif isinstance(happening, KeyChange):
            audit.keys[happening.name] = happening.hash


def every_router_knows_every_key_and_model(audit):
    world = audit.world
    if not (world.settings.get("router") and world.cluster_settings.get("router")) or audit.recovering:
        return
    for region, cluster in ((region, one) for region, one in world.clusters.items() if one.up):
        held = {key["name"]: None if key["revoked"] else key["hash"] for key in cluster.routers.entries("key")}
        assert audit.keys.items() <= held.items(), f"{region} has the keys {held}"
        listings = {one["endpoint"]: one for one in cluster.routers.entries("listing")}
        for name, endpoint in world.endpoints.items():
            if (
                endpoint.state == "HEALTHY"
                and "target_regions" in endpoint.item
                and not intent.is_refused(endpoint.status)
            ):
                routing, regions = endpoint.item["spec"].get("routing", {}), set(endpoint.item["target_regions"])
                allowed = regions & set(routing.get("forward_to", regions)) if routing.get("forward", True) else set()
                homes = {where: status.get("cluster") for where, status in endpoint.regions.items()}
                reachable = {id for where, id in homes.items() if id and where in {*allowed, region_of(region)}}
                # An evacuated region may still show a dark cluster, which is no longer listed.
                assert reachable - world.evacuated <= set(listings[name]["clusters"]) <= reachable
                assert endpoint.item["spec"].get("model_name", name) in listings[name]["models"]
    named = [one.item["spec"].get("model_name", one.name) for one in world.endpoints.values() if one.state == "HEALTHY"]
    assert len(named) == len(set(named)), f"two endpoints have one model name: {named}"


AFTER_EACH_TASK = [
    no_pod_goes_while_a_router_sends_to_it,
    turning_the_router_loses_no_request,
    nothing_passes_the_router_by,
    a_key_changes_only_by_a_command,
]
ONCE_CAUGHT_UP = [every_router_knows_every_key_and_model]
