"""Says which clusters are to run the endpoint, behind which gateway, and with how many replicas."""

import contextlib
from typing import NamedTuple

from inferfleet.decide.control import discovery
from inferfleet.decide.control.claims import gateway_for
from inferfleet.decide.control.placement.counts import count_of
from inferfleet.decide.control.placement.regions import choose_regions
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.failure import Failure, FailureError
from inferfleet.model.state.accepted import Intent
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.placement import Allocation, Allocations


class Placing(NamedTuple):
    allocations: Allocations
    unfit: Failure | None = None
    """Why no cluster has the hardware for the revision that the item asks for."""


def place(snapshot: Snapshot, record: Endpoint) -> Placing:
    intent, before, settings = record.accepted.intent, record.allocations, snapshot.settings
    if record.accepted.desired == "deleted":
        return Placing(Allocations())
    # Our status on the item is about to be overwritten, and is all that tells of a move that was under way.
    if record.report.status is None:
        before = before.but(chosen_before=_chosen_on_item(snapshot))
    elif moved_to := _moved_since(snapshot, record):
        staying = {id: one for id, one in before.clusters.items() if one.region in moved_to}
        before = before.but(placed=None, chosen_before=moved_to, clusters=staying)
    if intent is None:
        return Placing(before)
    if intent.placement:
        allocations, unfit = choose_regions(snapshot, record.but(allocations=before), intent, intent.placement)
        placed = allocations.placed
        regions = [choice.region for choice in (*placed.chosen, *placed.leaving)] if placed else []
    else:
        allocations, unfit, regions = before.but(placed=None, placed_for="", reasons=[]), None, intent.regions
    clusters = [settings.cluster_in[region] for region in regions if region in settings.cluster_in]
    allocated = {cluster: _allocate(snapshot, record, intent, cluster) for cluster in clusters}
    if list(allocated) != list(before.clusters):
        # Dictionaries are equal in any order, but this one's order is that of the waves.
        allocations = allocations.model_copy(update={"clusters": allocated})
    return Placing(allocations.but(clusters=allocated, chosen_before=[]), unfit)


def _chosen_on_item(snapshot: Snapshot) -> list[str]:
    item = snapshot.item or {}
    candidates = discovery.dig(item.get("status"), "placement")
    chosen = (
        [discovery.dig(one, "region") for one in candidates if discovery.dig(one, "chosen")]
        if isinstance(candidates, list)
        else []
    )
    return [region for region in discovery.reported_regions(snapshot.record.name, item) if region in chosen]


def _moved_since(snapshot: Snapshot, record: Endpoint) -> list[str]:
    """The regions of a placed endpoint, if the record is from a backup and the item shows a later choice."""
    placed, item = record.allocations.placed, snapshot.item or {}
    chosen = _chosen_on_item(snapshot) if placed else []
    if placed is None or not chosen or set(chosen) == {choice.region for choice in placed.chosen}:
        return []
    # Otherwise it is the item that lags, since status is written after the record.
    on_item = max(str(discovery.dig(item, "region_status", region, "last_sync") or "") for region in chosen)
    recorded = max((one.last_sync for one in record.report.region_status.values()), default=on_item)
    return chosen if recorded < on_item <= snapshot.timestamp else []


def _allocate(snapshot: Snapshot, record: Endpoint, intent: Intent, cluster: str) -> Allocation:
    condition, earlier = snapshot.clusters[cluster], record.allocations.clusters.get(cluster)
    found = discovery.to_adopt(snapshot, record, cluster)
    gateway, routed = (earlier.gateway, earlier.routed) if earlier else (None, False)
    # A gateway can be lost to a change of the settings. If no other has room, the item is refused for that.
    with contextlib.suppress(FailureError):
        gateway = gateway_for(snapshot, cluster, discovery.promoted_of(found).gateway if found else None)
        routed = snapshot.settings.router.enabled
    scaled, epoch = count_of(snapshot, record, intent, cluster, found)
    unreachable = intent.placement is not None and condition.is_silent(snapshot.now)
    replicas = intent.replicas_in(condition.region, scaled) if record.accepted.desired == "serve" else 0
    allocation = earlier or Allocation(region=condition.region, replicas=replicas)
    return allocation.but(
        replicas=replicas,
        gateway=gateway,
        routed=routed,
        scaled=scaled,
        epoch=epoch,
        unreachable_since=(allocation.unreachable_since or snapshot.now) if unreachable else None,
    )
