"""Says how an endpoint's move out of a cluster stands, or how it would begin."""

from inferfleet.decide.control.placement.evacuation import shares_of
from inferfleet.decide.control.report.conditions import condition_in
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.api.moves import Move
from inferfleet.model.failure import Code
from inferfleet.model.state.endpoint import Endpoint


def move_of(snapshot: Snapshot, record: Endpoint, cluster: str) -> Move:
    """`record` is the snapshot's, or the one that a decision would make of it."""
    allocations, deployment = record.allocations, record.deployments.get(cluster)
    if (allocation := allocations.clusters.get(cluster)) is None:
        if deployment and snapshot.observed(cluster, deployment).unreachable:
            return Move(endpoint=record.name, stage="moved", note="its old pods go when the cluster is back")
        return Move(endpoint=record.name, stage="stopping" if deployment else "moved")
    move = Move(endpoint=record.name, stage="stays", replicas=allocation.replicas)
    if (to := _destinations(record, cluster)) is None:
        reasons = (f"{one.region}: {one.reason}" for one in allocations.reasons if one.reason and not one.chosen)
        why = "; ".join(reasons) or "no other cluster fits" if allocations.placed else "it has target_regions"
        return move.model_copy(update={"note": allocations.stuck.get(cluster, why)})
    for id in to:
        situation, cause = condition_in(snapshot, record, id)
        if cause and (situation.region_state == "error" or cause.code is Code.UNACCOUNTED):
            return move.model_copy(update={"stage": "blocked", "to": to, "note": f"{id}: {cause.message}"})
    note = _for_callers(snapshot, record, cluster, list(to)) if to else None
    return move.model_copy(update={"stage": "moving", "to": to, "note": note})


def _destinations(record: Endpoint, cluster: str) -> dict[str, int] | None:
    """None if it is not leaving."""
    allocations, intent = record.allocations, record.accepted.intent
    region, homes, placed = allocations.clusters[cluster].region, allocations.homes, allocations.placed
    if intent and region in allocations.evacuated:
        shares = shares_of(intent, region, allocations.evacuated[region])
        return {homes[taker]: count for taker, count in shares.items() if taker in homes}
    if homes[region] != cluster:
        return {homes[region]: allocations.clusters[homes[region]].replicas}
    if placed and any(choice.region == region for choice in placed.leaving):
        chosen = (homes[choice.region] for choice in placed.chosen if choice.region in homes)
        return {id: allocations.clusters[id].replicas for id in chosen if record.deployments[id].change}
    return None


def _for_callers(snapshot: Snapshot, record: Endpoint, cluster: str, to: list[str]) -> str | None:
    if not record.allocations.clusters[cluster].routed:
        return "without the router, its present URL will stop answering"
    intent, region = record.accepted.intent, snapshot.clusters[cluster].region
    if not any(snapshot.settings.clusters[id].url for id in to):
        return "no gateway there has a `url`, so the router here cannot forward its requests"
    regions = {snapshot.clusters[id].region for id in to}
    confined = intent and region not in regions and not any(map(intent.routing.allows, regions))
    return "spec.routing keeps the router here from forwarding its requests" if confined else None
