"""Keeps a placed endpoint's regions chosen, and its GPUs written down where other placements see them."""

from inferfleet.decide.control.claims import gateway_for, gpu_ledger
from inferfleet.decide.control.intake import open_site
from inferfleet.decide.control.placement.leaving import Patience
from inferfleet.decide.control.placement.need import Need, need_of
from inferfleet.decide.control.placement.ranking import Candidate, Decision, moved_back, place
from inferfleet.decide.control.world import World, darkness
from inferfleet.model.api.events import EventType
from inferfleet.model.api.placement import Placement
from inferfleet.model.api.spec import Spec
from inferfleet.model.api.status import PlacementStatus
from inferfleet.model.failure import NO_ROOM, Code, FailureError, clip, failure
from inferfleet.model.state.cluster import CORDONED, DRAINING, ORDERS, ClusterSummary, Holding
from inferfleet.model.state.endpoint import Endpoint, Failed
from inferfleet.model.state.inventory import Health
from inferfleet.model.state.placement import Choice, Placed

# A region that let an endpoint down is shunned for this many times the wait before leaving it.
SHUN_FACTOR = 6


def _holdings(region: str, world: World, but: str = "") -> list[Holding]:
    holders = world.ledger(gpu_ledger(region)).holders
    return [Holding.model_validate_json(held) for name, held in holders.items() if name != but]


def summary(region: str, world: World, but: str = "") -> ClusterSummary:
    record, order = world.cluster(region), world.ledger(ORDERS).holders.get(region)
    cluster, heartbeat = world.settings.clusters[region], record.heartbeat
    health: Health = "ready"
    if order == DRAINING:
        health = "draining"
    elif heartbeat is None or heartbeat.at is None:
        health = "unknown"
    elif darkness(region, heartbeat, 0, world.settings, world.now):
        health = "unavailable"
    elif heartbeat.failure:
        health = "degraded"
    return ClusterSummary(
        region=region,
        name=cluster.name,
        health=health,
        enabled=cluster.enabled and order not in (CORDONED, DRAINING),
        tags=cluster.tags,
        gpu_limit=cluster.gpu_limit,
        gpus_assigned=(heartbeat.gpus if heartbeat else 0) + sum(one.gpus for one in _holdings(region, world, but)),
        message=heartbeat.failure.message if heartbeat and heartbeat.failure else None,
        inventory=record.stocktake.inventory if record.stocktake else None,
    )


def _need(endpoint: Endpoint, spec: Spec, region: str) -> Need:
    assert endpoint.intent is not None
    return need_of(
        spec.in_region(region),
        endpoint.intent.replicas_in(region, endpoint.sites[region].scaled if region in endpoint.sites else None),
        on_demand_base=endpoint.intent.on_demand_base,
        pods_per_replica=spec.gang.size if spec.gang else 1,
        max_pods_per_node=spec.max_replicas_per_node,
        model_bytes=pin.size if (pin := endpoint.pin(endpoint.target)) else None,
    )


def _standing(endpoint: Endpoint, region: str, world: World) -> tuple[bool, float | None]:
    """Whether the endpoint is ready there, and since when it has lacked nodes for its minimum."""
    site, intent = endpoint.sites.get(region), endpoint.intent
    if site is None or intent is None:
        return False, None
    view = world.view(region, site)
    ready = sum(view.of(slot.revision).ready for slot in site.assignment.kept)
    wanted = endpoint.replicas_in(region)
    least = min(wanted, max(intent.autoscaling.min_replicas, 1)) if intent.autoscaling else wanted
    problem = view.of(site.assignment.promoted).problem
    short = problem and problem.failure.code in (*NO_ROOM, Code.GANG_INCOMPLETE) and ready < least
    return view.routed and (site.dormant or ready >= wanted), problem.since if problem and short else None


def _candidate(endpoint: Endpoint, spec: Spec, region: str, world: World) -> Candidate:
    known, record = summary(region, world, but=endpoint.name), world.cluster(region)
    counted_at = record.stocktake.at if record.stocktake else 0
    unseen = (one for one in _holdings(region, world, endpoint.name) if (one.ready_at or counted_at) >= counted_at)
    reserved = [use for one in unseen for use in one.uses]
    serving, unschedulable_since = _standing(endpoint, region, world)
    return Candidate(
        region=region,
        inventory=known.inventory,
        health=known.health,
        health_since=(record.heartbeat and record.heartbeat.at) or world.now,
        enabled=known.enabled,
        tags=known.tags,
        gpu_limit=known.gpu_limit,
        committed_gpus=max(known.gpus_assigned - sum(use.pods * use.gpus_per_pod for use in reserved), 0),
        reserved=reserved,
        need=_need(endpoint, spec, region),
        weights_cached=bool((pin := endpoint.pin(endpoint.target)) and pin.identity in record.weights),
        serving=serving,
        unschedulable_since=unschedulable_since,
    )


def _to_place(endpoint: Endpoint) -> str:
    """What a new region would run in the end."""
    failed = endpoint.failed and endpoint.failed.revision == endpoint.target
    return (endpoint.good if failed else None) or endpoint.target or ""


def _is_content(endpoint: Endpoint, placement: Placement, world: World) -> bool:
    """With nothing to move, no inventory is read and no status follows the prices."""
    placed, orders = endpoint.placed, world.ledger(ORDERS).holders
    return (
        placed is not None
        and endpoint.placed_for == endpoint.fingerprint + _to_place(endpoint)
        and len(placed.chosen) == placement.regions
        and not placed.leaving
        and not any(
            orders.get(region) == DRAINING or world.view(region, site).dark or _standing(endpoint, region, world)[1]
            for region, site in endpoint.sites.items()
            if region in endpoint.regions
        )
    )


def _reasons(decision: Decision) -> list[PlacementStatus]:
    chosen = {choice.region: choice for choice in decision.placed.chosen}
    offers = {choice.region: choice for choice in decision.offers}
    return [
        PlacementStatus(
            region=region,
            chosen=region in chosen,
            instance_types=choice.instance_types if choice else [],
            cost_per_hour=choice.cost_per_hour if choice else None,
            ready_seconds=round(choice.ready_seconds) if choice else None,
            reason=clip(decision.rejections[region], 200) if region in decision.rejections else None,
        )
        for region in dict.fromkeys([*chosen, *offers, *sorted(decision.rejections)])
        for choice in [chosen.get(region) or offers.get(region)]
    ]


def is_short_of_regions(endpoint: Endpoint) -> bool:
    placement = endpoint.intent.placement if endpoint.intent else None
    return bool(placement and endpoint.placed and len(endpoint.placed.chosen) < placement.regions)


def choose_regions(endpoint: Endpoint, world: World) -> None:
    intent = endpoint.intent
    if intent is None or intent.placement is None or endpoint.desired == "deleted":
        endpoint.placed, endpoint.placement = None, []
        return
    if (endpoint.placed and endpoint.desired == "stopped") or _is_content(endpoint, intent.placement, world):
        return
    revision = _to_place(endpoint)
    fields = world.revision(revision).spec or world.revision(intent.revision).spec
    spec, candidates, full = Spec.model_validate(fields), [], {}
    for region in world.settings.clusters:
        try:
            gateway_for(endpoint, region, world)
            candidates.append(_candidate(endpoint, spec, region, world))
        except FailureError:
            full[region] = "its load balancers are full"
    # An endpoint that had `target_regions`, or whose record was lost, stays where it is, as far as that suits.
    serving = [region for region, site in endpoint.sites.items() if site.base]
    earlier = serving or endpoint.placed_before
    present = endpoint.placed or Placed(chosen=[Choice(region=region) for region in earlier])
    wait = world.settings.timings.failover_seconds
    patience = Patience(unavailable_seconds=wait, unschedulable_seconds=2 * wait, shun_seconds=SHUN_FACTOR * wait)
    undone = any(site.good == revision for region, site in endpoint.sites.items() if region in present.outgrown)
    proven = endpoint.good in (None, revision)
    decision = place(
        _need(endpoint, spec, ""),
        intent.placement,
        candidates,
        moved_back(present) if undone else present,
        world.now,
        patience,
        proven=proven,
    )
    if decision.unfit and not proven:
        why = "; ".join(f"{region}: {reason}" for region, reason in decision.rejections.items())
        endpoint.failed = Failed(revision=revision, failure=failure(Code.NO_CAPACITY, why))
        choose_regions(endpoint, world)
        return
    decision.rejections.update(full)
    regions = [choice.region for choice in decision.placed.chosen]
    if regions != [choice.region for choice in present.chosen]:
        world.announce(EventType.PLACED, regions=regions, rejections=decision.rejections)
    staying = endpoint.sites.keys() & {choice.region for choice in (*present.chosen, *present.leaving)}
    for region in regions:
        open_site(endpoint, region, gateway_for(endpoint, region, world), world, anew=region not in staying)
        if region not in staying and intent.autoscaling:
            left = [one.region for one in decision.placed.leaving if one.region in endpoint.sites]
            endpoint.sites[region].scaled = max((endpoint.sites[one].scaled or 0 for one in left), default=0) or None
    endpoint.placed, endpoint.placement = decision.placed, _reasons(decision)
    endpoint.placed_for = endpoint.fingerprint + revision
