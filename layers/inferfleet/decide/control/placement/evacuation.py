"""Has other regions run the replicas of one whose cluster is evacuated and has no sibling to take over."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from inferfleet.decide.control import discovery
from inferfleet.decide.control.placement.candidates import Workload, candidate
from inferfleet.decide.control.placement.ranking import offer_of
from inferfleet.decide.control.placement.sites import ANY, Site
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.failure import clip
from inferfleet.model.state.accepted import Intent
from inferfleet.model.state.cluster import EVACUATING
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.placement import Evacuated


class Evacuation(NamedTuple):
    regions: dict[str, Evacuated]
    stuck: dict[str, str]


def _split(replicas: int, regions: list[str]) -> dict[str, int]:
    each, rest = divmod(replicas, len(regions))
    return {region: each + (index < rest) for index, region in enumerate(regions)}


def shares_of(intent: Intent, region: str, evacuated: Evacuated) -> dict[str, int]:
    """By covering region: how many of this one's replicas it runs."""
    return _split(intent.replicas_in(region, evacuated.scaled), evacuated.covered_by)


def cover_of(intent: Intent, evacuated: Mapping[str, Evacuated]) -> Counter[str]:
    return sum((Counter(shares_of(intent, *one)) for one in evacuated.items()), Counter[str]())


def evacuate(snapshot: Snapshot, record: Endpoint, intent: Intent, sites: Mapping[str, Site]) -> Evacuation:
    """`record` has this decision's `placed`, and the last one's allocations."""
    before, result = record.allocations, Evacuation({}, {})
    exposed = [region for region, site in sites.items() if snapshot.order(site.cluster) == EVACUATING]
    # Placement is taking the endpoint out of these already.
    left = [choice.region for choice in before.placed.leaving] if before.placed else []
    able = [
        region
        for region in sites
        if region not in left
        and intent.routing.allows(region)
        and (intent.autoscaling or intent.replicas_in(region, None))
    ]
    safe = [region for region in able if region not in exposed]
    for region in exposed:
        cluster, earlier = sites[region].cluster, before.evacuated.get(region)
        allocation = before.clusters.get(cluster)
        scaled = earlier.scaled if earlier else allocation.scaled if allocation else None
        takers = (
            [one for one in earlier.covered_by if one in safe or (one in sites and region in left)] if earlier else []
        )
        if not takers and region in left:
            continue
        reasons: list[str] = []
        if not takers:
            replicas = intent.replicas_in(region, scaled)
            takers, reasons = _with_room(snapshot, record, intent, replicas, {one: sites[one].cluster for one in safe})
        if not (takers or allocation or discovery.found_in(snapshot, cluster)):
            # Nothing starts in a cluster that is being emptied, while the endpoint has anywhere else to be.
            takers = safe or [
                one for one in able if one != region and one in before.homes and one not in result.regions
            ]
        if takers:
            result.regions[region] = Evacuated(scaled=scaled, covered_by=takers)
        else:
            reasons = reasons or [_why_alone(intent, several=len(sites) > 1)]
            result.stuck[cluster] = clip("; ".join([*sites[region].rejections, *reasons]), 400)
    return result


def _why_alone(intent: Intent, *, several: bool) -> str:
    if not several:
        return "no other region fits it" if intent.placement else "it has no other region"
    confined = not intent.routing.forward or intent.routing.forward_to
    return "spec.routing keeps its requests from the other regions" if confined else "no other region of its can serve"


def _with_room(
    snapshot: Snapshot, record: Endpoint, intent: Intent, replicas: int, clusters: dict[str, str]
) -> tuple[list[str], list[str]]:
    """The regions that can share this many more replicas, and why the others cannot. `clusters` is by region."""
    if snapshot.item is None:
        return [], ["its item is missing"]
    takers, reasons = list(clusters), []
    while takers:
        workload = Workload.of(snapshot, record, intent, record.releases.stable or intent.revision)
        offers = {
            region: offer_of(workload.need(region, share), ANY, candidate(snapshot, record, workload, clusters[region]))
            for region, share in _split(replicas, takers).items()
        }
        if not (refusals := {region: why for region, why in offers.items() if isinstance(why, str)}):
            break
        reasons += [f"{clusters[region]}: {why}" for region, why in refusals.items()]
        takers = [region for region in takers if region not in refusals]
    return takers, reasons
