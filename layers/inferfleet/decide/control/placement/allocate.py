"""Gives each cluster its replicas and its gateway. In a move, the old cluster keeps its own until the new serve."""

import contextlib
from collections.abc import Mapping

from inferfleet.decide.control import discovery
from inferfleet.decide.control.claims import gateway_for
from inferfleet.decide.control.placement.candidates import serves
from inferfleet.decide.control.placement.counts import count_of, next_epoch
from inferfleet.decide.control.placement.evacuation import cover_of
from inferfleet.decide.control.placement.sites import Site, present_in
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.failure import FailureError
from inferfleet.model.state.accepted import Intent
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.placement import Allocation, Evacuated


def allocate(
    snapshot: Snapshot, record: Endpoint, intent: Intent, sites: Mapping[str, Site], evacuated: Mapping[str, Evacuated]
) -> dict[str, Allocation]:
    """By cluster, in the order of the regions."""
    homes = {region: site for region, site in sites.items() if region not in evacuated}
    shares, before = cover_of(intent, evacuated), record.allocations.clusters
    leaving = {
        cluster: _allocation(snapshot, record, intent, Site(cluster), _cover(snapshot, record, cluster), 0)
        for region in (sites if record.accepted.desired == "serve" else ())
        for cluster in present_in(snapshot, record, region)
        if region in evacuated or cluster != homes[region].cluster
        if cluster in before or discovery.found_in(snapshot, cluster)
    }
    awaited = {region for one in leaving.values() for region in _successors(one.region, evacuated)}

    def home(region: str, *, needed: bool) -> Allocation:
        """While it is `needed`, the cover that a cluster has stays."""
        site, earlier = homes[region], before.get(homes[region].cluster)
        had = _cover(snapshot, record, site.cluster)
        floor = max((one.replicas for one in leaving.values() if one.region == region), default=0)
        if earlier and shares[region] > had:
            floor = max(floor, earlier.replicas + shares[region] - had)
        elif earlier and region in awaited and not floor:
            floor = earlier.floor
        return _allocation(snapshot, record, intent, site, max(shares[region], had * needed), floor)

    allocated = {region: home(region, needed=True) for region in homes}
    if leaving or any(one.cover > shares[region] for region, one in allocated.items()):
        short = {r for r, one in allocated.items() if not serves(snapshot, record, homes[r].cluster, one.replicas)}
        allocated = {region: home(region, needed=bool(short - {region})) for region in homes}
        leaving = {id: one for id, one in leaving.items() if short.intersection(_successors(one.region, evacuated))}
    ordered = {homes[region].cluster: one.but(leaving=False) for region, one in allocated.items()}
    return ordered | {cluster: one.but(leaving=True) for cluster, one in leaving.items()}


def _successors(region: str, evacuated: Mapping[str, Evacuated]) -> list[str]:
    """The regions whose home clusters take over from a cluster that leaves this one."""
    return evacuated[region].covered_by if region in evacuated else [region]


def _cover(snapshot: Snapshot, record: Endpoint, cluster: str) -> int:
    if found := discovery.to_adopt(snapshot, record, cluster):
        return max(found, key=lambda one: one.generation).assigned.cover
    earlier = record.allocations.clusters.get(cluster)
    return earlier.cover if earlier else 0


def _allocation(snapshot: Snapshot, record: Endpoint, intent: Intent, site: Site, cover: int, floor: int) -> Allocation:
    cluster = site.cluster
    condition, earlier = snapshot.clusters[cluster], record.allocations.clusters.get(cluster)
    found = discovery.to_adopt(snapshot, record, cluster)
    gateway, routed = (earlier.gateway, earlier.routed) if earlier else (None, False)
    # A gateway can be lost to a change of the settings. If no other has room, the item is refused for that.
    with contextlib.suppress(FailureError):
        gateway = gateway_for(snapshot, cluster, discovery.promoted_of(found).gateway if found else None)
        routed = snapshot.settings.router.enabled
    scaled, epoch = count_of(snapshot, record, intent, cluster, found)
    serving = record.accepted.desired == "serve"
    floor = min(floor, intent.autoscaling.max_replicas + cover) if intent.autoscaling and serving else 0
    if floor > intent.replicas_in(condition.region, scaled, cover):
        scaled, epoch = floor, next_epoch(snapshot, earlier)
    unreachable = intent.placement is not None and condition.is_silent(snapshot.now)
    allocation = earlier or Allocation(
        region=condition.region, replicas=0, uses=None if intent.placement else site.uses
    )
    return allocation.but(
        replicas=intent.replicas_in(condition.region, scaled, cover) if serving else 0,
        gateway=gateway,
        routed=routed,
        scaled=scaled,
        epoch=epoch,
        cover=cover,
        floor=floor,
        unreachable_since=(allocation.unreachable_since or snapshot.now) if unreachable else None,
    )
