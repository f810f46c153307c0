"""Finds objects that the record does not know, as after a lost or restored state table.

A cluster that may have some gets a probe: an empty assignment. It answers with what it `found`, and writes nothing
until the control plane has adopted that. Each phase adopts its own share: the revisions, the count, the baseline and
the assignment.
"""

import re
from typing import Any

from inferfleet.decide.control.signals import Pruned, Removed
from inferfleet.decide.control.snapshot import RawItem, Snapshot
from inferfleet.model.api.item import NAME, PATH_ROOT, desired_state
from inferfleet.model.state.accepted import Accepted
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.observation import Found


def regions_in(item: RawItem | None, attribute: str) -> list[str]:
    """This reads leniently, since a deletion is obeyed however invalid the item is."""
    named = item.get(attribute) if item else None
    return sorted({str(region).strip().lower() for region in named}) if isinstance(named, list | set) else []


def path_of(name: str, item: RawItem) -> str:
    return "/" + str(item.get("ingress_path") or f"{PATH_ROOT}/{name}").strip("/ ")


def dig(value: Any, *names: str) -> Any:
    """What is at this path of nested maps, or None."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def reported_regions(name: str, item: RawItem) -> list[str]:
    """Where our status on the item says that it serves. A copy of another item has that one's addresses."""
    regions, path = item.get("region_status"), path_of(name, item)
    if not isinstance(regions, dict):
        return []
    urls = [str(dig(status, "endpoint_url")) for status in regions.values()]
    return list(regions) if any(url.endswith(path) or f"//{name}." in url for url in urls) else []


def item_knows_more(snapshot: Snapshot) -> bool:
    """Whether the status on the item was written from a later record than the stored one, as after a restore."""
    item, regions = snapshot.item or {}, snapshot.record.report.region_status
    shown = (dig(item, "region_status", one, "last_sync") for one in reported_regions(snapshot.record.name, item))
    known = max((one.last_sync for one in regions.values()), default="")
    return any(known < str(at) <= snapshot.timestamp for at in shown)


def _first_look(snapshot: Snapshot, record: Endpoint) -> set[str]:
    """With no accepted item, only the clusters know whether anything runs."""
    item, signal, clusters = snapshot.item or {}, snapshot.signal, snapshot.clusters
    named = signal.target_regions if isinstance(signal, Removed) else regions_in(item, "target_regions")
    targets = {id for id, cluster in clusters.items() if cluster.region in named} or set(clusters)
    reported = reported_regions(record.name, item)
    suspected = {id for id, one in clusters.items() if one.region in reported or one.has_unlisted_orphans}
    unswept = {id for id, cluster in clusters.items() if cluster.is_silent(snapshot.now)}
    # Sweeps normally say where objects without a record are, and which custom paths they hold. If no cluster has
    # swept, the state table is new or restored, and the clusters have to be asked.
    unknown = unswept == clusters.keys() or bool(item.get("ingress_path") and unswept & targets)
    stopping = not item or desired_state(item) in ("stopped", "deleted")
    return suspected | targets if unknown or stopping else suspected


def to_probe(snapshot: Snapshot, record: Endpoint, accepted: Accepted) -> set[str]:
    """The clusters that may have objects of the endpoint, and have no deployment.

    `record` is from before the accept phase, and `accepted` has the item's desired state.
    """
    signal, before = snapshot.signal, record.accepted
    if isinstance(signal, Pruned):
        suspected = {id for id, cluster in snapshot.clusters.items() if cluster.region in signal.regions}
    else:
        suspected = {
            id
            for id, cluster in snapshot.clusters.items()
            if record.name in cluster.orphans
            and cluster.swept_at > record.footprint.left_at
            and not cluster.is_silent(snapshot.now)
            and cluster.region not in accepted.abandoned
        }
        if before.intent is None and (before.desired != accepted.desired or not record.report.status):
            suspected |= set() if before.desired == "deleted" else _first_look(snapshot, record)
    suspected -= record.deployments.keys()
    return suspected if suspected and re.fullmatch(NAME, record.name) else set()


def has_answered(snapshot: Snapshot, cluster: str) -> bool:
    """Whether a probe has had its answer, or the cluster has shown that it cannot give one."""
    deployment = snapshot.record.deployments[cluster]
    observed = snapshot.observed(cluster, deployment)
    if observed.observation or observed.apply_failure or cluster not in snapshot.clusters:
        return True
    return snapshot.now - deployment.since > snapshot.clusters[cluster].patience


def found_in(snapshot: Snapshot, cluster: str) -> list[Found]:
    """The revisions that run there and that the stored assignment does not account for."""
    deployment = snapshot.record.deployments.get(cluster)
    observation = snapshot.observed(cluster, deployment).observation
    fresh = observation and deployment and observation.generation == deployment.assignment.generation
    return observation.found if observation and fresh else []


def to_adopt(snapshot: Snapshot, record: Endpoint, cluster: str) -> list[Found]:
    """While the item is missing or refused, the stored intent may be out of date, so the cluster is left as it is."""
    accepted = record.accepted
    in_force = accepted.desired != "serve" or (snapshot.item and not accepted.refusal and not accepted.pending)
    return found_in(snapshot, cluster) if in_force else []


def promoted_of(found: list[Found]) -> Found:
    return max(found, key=lambda one: (one.promoted, one.generation, one.assigned.weight))
