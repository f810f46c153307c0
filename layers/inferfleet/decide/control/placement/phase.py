"""Says which clusters are to run the endpoint, behind which gateway, and with how many replicas."""

from typing import NamedTuple

from inferfleet.decide.control import discovery
from inferfleet.decide.control.placement.allocate import allocate
from inferfleet.decide.control.placement.evacuation import evacuate
from inferfleet.decide.control.placement.regions import choose_regions
from inferfleet.decide.control.placement.sites import target_site
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.failure import Failure
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.placement import Allocations


class Placing(NamedTuple):
    allocations: Allocations
    unfit: Failure | None = None
    """Why no cluster has the hardware for the revision that the item asks for."""


def place(snapshot: Snapshot, record: Endpoint) -> Placing:
    intent, unfit = record.accepted.intent, None
    if record.accepted.desired == "deleted":
        return Placing(Allocations())
    before = _recalled(snapshot, record)
    if intent is None:
        return Placing(before)
    record = record.but(allocations=before)
    if intent.placement:
        allocations, sites, unfit = choose_regions(snapshot, record, intent, intent.placement)
    else:
        allocations = before.but(placed=None, placed_for="", reasons=[])
        regions = (region for region in intent.regions if region in snapshot.settings.clusters_in)
        sites = {region: target_site(snapshot, record, intent, region) for region in regions}
    record = record.but(allocations=allocations)
    evacuated, stuck = evacuate(snapshot, record, intent, sites)
    allocated = allocate(snapshot, record, intent, sites, evacuated)
    if list(allocated) != list(before.clusters):
        # Dictionaries are equal in any order, but this one's order is that of the waves.
        allocations = allocations.model_copy(update={"clusters": allocated})
    allocations = allocations.but(chosen_before=[], clusters_before={})
    return Placing(allocations.but(clusters=allocated, evacuated=evacuated, stuck=stuck), unfit)


def _recalled(snapshot: Snapshot, record: Endpoint) -> Allocations:
    """After a lost or restored state table, only our status on the item tells of moves, and it is about to go."""
    before, item = record.allocations, snapshot.item or {}
    lost = record.report.status is None
    if not (lost or (record.report.region_status and discovery.item_knows_more(snapshot))):
        return before
    regions = discovery.reported_regions(record.name, item)
    candidates = discovery.dig(item, "status", "placement")
    marked = [one for one in candidates if discovery.dig(one, "chosen")] if isinstance(candidates, list) else []
    chosen = [region for region in regions if any(one.get("region") == region for one in marked)]
    named = {region: discovery.dig(item, "region_status", region, "cluster") for region in regions}
    homes = {region: id for region, id in named.items() if id in snapshot.settings.clusters_in.get(region, ())}
    staying = {id: one for id, one in before.clusters.items() if homes.get(one.region, id) == id}
    if lost or (before.placed and chosen and set(chosen) != {choice.region for choice in before.placed.chosen}):
        before = before.but(placed=None, chosen_before=chosen)
        staying = {id: one for id, one in staying.items() if one.region in chosen}
    return before.but(clusters=staying, clusters_before=homes)
