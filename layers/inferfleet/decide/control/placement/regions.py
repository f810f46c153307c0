"""Keeps a placed endpoint's regions chosen."""

from typing import NamedTuple

from inferfleet.decide.control import discovery
from inferfleet.decide.control.placement.candidates import Workload, candidate, obstacle, unschedulable_since
from inferfleet.decide.control.placement.leaving import Patience
from inferfleet.decide.control.placement.ranking import Decision, moved_back, place
from inferfleet.decide.control.placement.sites import Site, kept_site, placed_site
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.api.placement import Placement
from inferfleet.model.api.status import PlacementStatus
from inferfleet.model.failure import Code, Failure, clip, failure
from inferfleet.model.state.accepted import Intent
from inferfleet.model.state.cluster import DRAINING, EVACUATING
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.placement import Allocations, Choice, Placed


class Chosen(NamedTuple):
    allocations: Allocations
    sites: dict[str, Site]
    """Of the chosen regions, and then of those that are being left."""
    unfit: Failure | None
    """Why the item's revision fits nowhere, if that is found now. The stable one is then placed instead."""


def choose_regions(snapshot: Snapshot, record: Endpoint, intent: Intent, placement: Placement) -> Chosen:
    before, stable, target = record.allocations, record.releases.stable, record.target or intent.revision
    revision = stable if stable and target in record.releases.blocked else target
    present = _present(snapshot, record)
    evacuating = any(snapshot.order(cluster) == EVACUATING for cluster in before.clusters)
    # An endpoint with no item may have been deleted since a restored record was written, so it starts nowhere new.
    idle = snapshot.item is None or (record.accepted.desired == "stopped" and not evacuating)
    if (before.placed and idle) or (present is before.placed and _is_content(snapshot, record, placement, revision)):
        return Chosen(before.but(placed=present), _sites(snapshot, record, present, {}), None)
    (decision, sites), unfit = _decide(snapshot, record, intent, placement, present, revision), None
    if decision.unfit and stable not in (None, revision):
        unfit = failure(Code.NO_CAPACITY, "; ".join(f"{region}: {why}" for region, why in decision.rejections.items()))
        revision = stable or revision
        decision, sites = _decide(snapshot, record, intent, placement, present, revision)
    placed_for = record.accepted.fingerprint + revision
    allocations = before.but(placed=decision.placed, placed_for=placed_for, reasons=_reasons(decision))
    return Chosen(allocations, _sites(snapshot, record, decision.placed, sites), unfit)


def _sites(snapshot: Snapshot, record: Endpoint, placed: Placed, found: dict[str, Site]) -> dict[str, Site]:
    """A region that is being left gets no further cluster."""
    return {
        one.region: (one in placed.chosen and found.get(one.region)) or kept_site(snapshot, record, one.region)
        for one in (*placed.chosen, *placed.leaving)
        if one.region in snapshot.settings.clusters_in
    }


def _present(snapshot: Snapshot, record: Endpoint) -> Placed:
    """An endpoint that had `target_regions`, or whose record was lost, stays where it runs, as far as that suits."""
    before = record.allocations
    running = [
        deployment.region
        for cluster, deployment in record.deployments.items()
        if discovery.to_adopt(snapshot, record, cluster) or (before.placed is None and cluster in before.clusters)
    ]
    placed = before.placed or Placed(chosen=[Choice(region=region) for region in before.chosen_before])
    strays = [Choice(region=region) for region in dict.fromkeys(running) if placed.choice(region) is None]
    if before.chosen_before:
        return placed.but(leaving=strays)
    return placed.but(chosen=placed.chosen + strays) if strays else placed


def _is_content(snapshot: Snapshot, record: Endpoint, placement: Placement, revision: str) -> bool:
    """With nothing to move, or nowhere to move to, no inventory is read and no status follows the prices."""
    allocations = record.allocations
    placed, clusters = allocations.placed, allocations.clusters
    if placed is None or allocations.placed_for != record.accepted.fingerprint + revision:
        return False
    if placed.leaving or len(placed.chosen) != placement.regions or not clusters.keys() <= snapshot.clusters.keys():
        return False
    if allocations.evacuated or any(
        one.leaving or snapshot.order(id) in (DRAINING, EVACUATING) or unschedulable_since(snapshot, record, id)
        for id, one in clusters.items()
    ):
        return False
    return not any(snapshot.clusters[cluster].is_silent(snapshot.now) for cluster in clusters) or all(
        id in clusters or one.is_silent(snapshot.now) or one.region not in (placement.allowed_regions or [one.region])
        for id, one in snapshot.clusters.items()
    )


def _decide(
    snapshot: Snapshot, record: Endpoint, intent: Intent, placement: Placement, present: Placed, revision: str
) -> tuple[Decision, dict[str, Site]]:
    releases, homes = record.releases, record.allocations.homes
    workload, candidates, obstacles = Workload.of(snapshot, record, intent, revision), [], {}
    sites = {r: placed_site(snapshot, record, workload, placement, r) for r in snapshot.settings.clusters_in}
    for region, site in sites.items():
        if why := obstacle(snapshot, workload, site.cluster):
            obstacles[region] = why
        else:
            candidates.append(candidate(snapshot, record, workload, site.cluster))
    # A plan is for one cluster, so a region that moves to another is planned afresh.
    moved = [region for region, site in sites.items() if homes.get(region, site.cluster) != site.cluster]
    present = present.but(chosen=[Choice(region=one.region) if one.region in moved else one for one in present.chosen])
    outgrown = (releases.baselines.get(homes.get(region, "")) for region in present.outgrown)
    undone = any(baseline and baseline.stable == revision for baseline in outgrown)
    decision = place(
        placement,
        candidates,
        moved_back(present) if undone else present,
        snapshot.now,
        Patience.of(snapshot.settings.timings),
        proven=releases.stable in (None, revision),
    )
    decision.rejections.update(obstacles)
    for region, why in decision.rejections.items():
        own = [why] if region in homes or not sites[region].rejections else []
        decision.rejections[region] = "; ".join([*own, *sites[region].rejections])
    return decision, sites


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
