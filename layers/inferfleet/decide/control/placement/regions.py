"""Keeps a placed endpoint's regions chosen."""

from inferfleet.decide.control import discovery
from inferfleet.decide.control.claims import gateway_for
from inferfleet.decide.control.placement.candidates import candidate, need_in, unschedulable_since
from inferfleet.decide.control.placement.leaving import Patience
from inferfleet.decide.control.placement.ranking import Decision, moved_back, place
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.api.placement import Placement
from inferfleet.model.api.spec import Spec
from inferfleet.model.api.status import PlacementStatus
from inferfleet.model.failure import Code, Failure, FailureError, clip, failure
from inferfleet.model.state import keys
from inferfleet.model.state.accepted import Intent
from inferfleet.model.state.cluster import DRAINING
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.placement import Allocations, Choice, Placed

# A region that let an endpoint down is shunned for this many times the wait before leaving it.
SHUN_FACTOR = 6


def choose_regions(
    snapshot: Snapshot, record: Endpoint, intent: Intent, placement: Placement
) -> tuple[Allocations, Failure | None]:
    """Also why the item's revision fits nowhere, if that is found now. The stable one is then placed instead."""
    before, stable, target = record.allocations, record.releases.stable, record.target or intent.revision
    revision = stable if stable and target in record.releases.blocked else target
    present = _present(snapshot, record)
    # An endpoint with no item may have been deleted since a restored record was written, so it starts nowhere new.
    frozen = before.placed is not None and (record.accepted.desired == "stopped" or snapshot.item is None)
    if frozen or (present is before.placed and _is_content(snapshot, record, placement, revision)):
        return before.but(placed=present), None
    decision, unfit = _decide(snapshot, record, intent, placement, present, revision), None
    if decision.unfit and stable not in (None, revision):
        unfit = failure(Code.NO_CAPACITY, "; ".join(f"{region}: {why}" for region, why in decision.rejections.items()))
        revision = stable or revision
        decision = _decide(snapshot, record, intent, placement, present, revision)
    placed_for = record.accepted.fingerprint + revision
    return before.but(placed=decision.placed, placed_for=placed_for, reasons=_reasons(decision)), unfit


def _present(snapshot: Snapshot, record: Endpoint) -> Placed:
    """An endpoint that had `target_regions`, or whose record was lost, stays where it runs, as far as that suits."""
    before = record.allocations
    running = [
        deployment.region
        for cluster, deployment in record.deployments.items()
        if discovery.to_adopt(snapshot, record, cluster) or (before.placed is None and cluster in before.clusters)
    ]
    placed = before.placed or Placed(chosen=[Choice(region=region) for region in before.chosen_before])
    strays = [Choice(region=region) for region in running if placed.choice(region) is None]
    if before.chosen_before:
        return placed.but(leaving=strays)
    return placed.but(chosen=placed.chosen + strays) if strays else placed


def _is_content(snapshot: Snapshot, record: Endpoint, placement: Placement, revision: str) -> bool:
    """With nothing to move, or nowhere to move to, no inventory is read and no status follows the prices."""
    allocations, orders = record.allocations, snapshot.get_or_empty(keys.ORDERS).holders
    placed, clusters = allocations.placed, allocations.clusters
    if placed is None or allocations.placed_for != record.accepted.fingerprint + revision:
        return False
    if placed.leaving or len(placed.chosen) != placement.regions or not clusters.keys() <= snapshot.clusters.keys():
        return False
    if any(orders.get(cluster) == DRAINING or unschedulable_since(snapshot, record, cluster) for cluster in clusters):
        return False
    return not any(snapshot.clusters[cluster].is_silent(snapshot.now) for cluster in clusters) or all(
        id in clusters or one.is_silent(snapshot.now) or one.region not in (placement.allowed_regions or [one.region])
        for id, one in snapshot.clusters.items()
    )


def _decide(
    snapshot: Snapshot, record: Endpoint, intent: Intent, placement: Placement, present: Placed, revision: str
) -> Decision:
    settings, releases = snapshot.settings, record.releases
    described = revision if record.accepted.revisions[revision].renderable else intent.revision
    of_clusters = [key for cluster in settings.clusters for key in (keys.inventory(cluster), keys.gpus(cluster))]
    snapshot.require([keys.ORDERS, keys.revision(record.name, described), *of_clusters])
    spec, pin = Spec.model_validate(snapshot.revision(described).spec), record.accepted.pin(revision)
    candidates, full = [], {}
    for cluster, condition in snapshot.clusters.items():
        try:
            gateway_for(snapshot, cluster)
            candidates.append(candidate(snapshot, record, intent, spec, pin, cluster))
        except FailureError:
            full[condition.region] = "its load balancers are full"
    wait = settings.timings.failover_seconds
    patience = Patience(unavailable_seconds=wait, unschedulable_seconds=2 * wait, shun_seconds=SHUN_FACTOR * wait)
    outgrown = (releases.baselines.get(settings.cluster_in.get(region, "")) for region in present.outgrown)
    undone = any(baseline and baseline.stable == revision for baseline in outgrown)
    decision = place(
        need_in("", intent, spec, pin, None),
        placement,
        candidates,
        moved_back(present) if undone else present,
        snapshot.now,
        patience,
        proven=releases.stable in (None, revision),
    )
    decision.rejections.update(full)
    return decision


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


def is_short_of_regions(record: Endpoint) -> bool:
    intent, placed = record.accepted.intent, record.allocations.placed
    return bool(intent and intent.placement and placed and len(placed.chosen) < intent.placement.regions)
