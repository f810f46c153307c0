"""Chooses an endpoint's cluster within a region. It stays in that cluster until it has to leave."""

from collections.abc import Callable
from typing import NamedTuple

from inferfleet.decide.control import discovery
from inferfleet.decide.control.placement.candidates import Workload, candidate, obstacle, serves
from inferfleet.decide.control.placement.leaving import Departure, Patience
from inferfleet.decide.control.placement.ranking import merit, offer_of, review
from inferfleet.decide.control.placement.room import Room
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.api.placement import Placement
from inferfleet.model.state.accepted import Intent
from inferfleet.model.state.cluster import EVACUATING
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.placement import Choice, Use

# `target_regions` asks nothing of a cluster but room for the spec.
ANY = Placement()


class Site(NamedTuple):
    cluster: str
    uses: list[Use] | None = None
    """The plan for which it has just been chosen."""
    rejections: tuple[str, ...] = ()
    """Why each cluster would not do, if one was looked for in vain."""


def present_in(snapshot: Snapshot, record: Endpoint, region: str) -> list[str]:
    """The region's clusters that have the endpoint, with its home first."""
    allocations, clusters = record.allocations, snapshot.settings.clusters_in.get(region, [])
    homes = allocations.clusters_before.get(region), allocations.homes.get(region)
    others = (id for id in clusters if id in allocations.clusters or discovery.to_adopt(snapshot, record, id))
    return [id for id in dict.fromkeys([*homes, *others]) if id and id in clusters]


def kept_site(snapshot: Snapshot, record: Endpoint, region: str) -> Site:
    return Site((present_in(snapshot, record, region) or snapshot.settings.clusters_in[region])[0])


def target_site(snapshot: Snapshot, record: Endpoint, intent: Intent, region: str) -> Site:
    """Only an evacuation moves an endpoint that names its regions."""
    return _site(
        snapshot,
        record,
        region,
        ANY,
        lambda: Workload.of(snapshot, record, intent, record.releases.stable or intent.revision),
        must_leave=lambda cluster: snapshot.order(cluster) == EVACUATING,
    )


def placed_site(snapshot: Snapshot, record: Endpoint, workload: Workload, placement: Placement, region: str) -> Site:
    """Whatever would make a placed endpoint leave the region moves it to another cluster there, if one will do."""
    placed, patience = record.allocations.placed, Patience.of(snapshot.settings.timings)

    def must_leave(cluster: str) -> bool:
        one = candidate(snapshot, record, workload, cluster)
        held = placed.choice(region) if placed and record.allocations.homes.get(region) == cluster else None
        stay = review(held or Choice(region=region), one.need, placement, one, snapshot.now, patience)
        return isinstance(stay, Departure)

    return _site(snapshot, record, region, placement, lambda: workload, must_leave)


def _site(
    snapshot: Snapshot,
    record: Endpoint,
    region: str,
    placement: Placement,
    read_workload: Callable[[], Workload],
    must_leave: Callable[[str], bool],
) -> Site:
    clusters, allocated = snapshot.settings.clusters_in[region], record.allocations.clusters
    if len(clusters) == 1:
        return Site(clusters[0])
    # One that serves comes first, so a move ends where it began if its reason goes before the new cluster is ready.
    present = sorted(
        present_in(snapshot, record, region),
        key=lambda id: id not in allocated or not serves(snapshot, record, id, allocated[id].replicas),
    )
    # An endpoint with no item may have been deleted since a restored record was written, so it starts nowhere new.
    if staying := [id for id in present if snapshot.item is None or not must_leave(id)]:
        return Site(staying[0])
    workload, offers, rejections = read_workload(), {}, []
    candidates = {id: candidate(snapshot, record, workload, id) for id in clusters if id not in present}
    for id, one in candidates.items():
        if isinstance(offer := obstacle(snapshot, workload, id) or offer_of(one.need, placement, one), str):
            rejections.append(f"{id}: {offer}")
        else:
            offers[id] = offer
    if offers:
        best = min(offers, key=lambda id: (merit(offers[id], placement), candidates[id].committed_gpus))
        return Site(best, offers[best].uses)

    def drawbacks(id: str) -> tuple[bool, ...]:
        one, evacuating = candidates[id], snapshot.order(id) == EVACUATING
        unsuited = one.inventory and one.need.gpus and not Room(one.inventory, one.need, placement, ()).suitable
        # A region that others cover stays covered until one of its clusters has room.
        unwanted = evacuating != (region in record.allocations.evacuated)
        return bool(obstacle(snapshot, workload, id)), unwanted, not one.enabled, bool(unsuited), one.health != "ready"

    return Site(present[0] if present else min(candidates, key=drawbacks), rejections=tuple(rejections))
