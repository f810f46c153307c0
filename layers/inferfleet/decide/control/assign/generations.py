"""Gives a changed assignment its generation, and takes over the assignment that a cluster was found with."""

from inferfleet.decide.control.discovery import promoted_of, regions_in
from inferfleet.decide.control.observed import ObservedState
from inferfleet.decide.control.rollout.shares import EPSILON
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.base import as_map
from inferfleet.model.state.assignment import Assignment, RevisionAssignment
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.observation import Found
from inferfleet.model.state.router import RouterAssignment

# A cluster that is down has its objects at one of the first generations that it has not confirmed, and will go on to
# one of the last. So this many are kept from each end.
ISSUED_KEPT = 20
# An assignment may start an endpoint from nothing only for this long. A slow queue delivers it in time, but one that
# comes back from a backup, perhaps of an endpoint since deleted, has expired.
START_SECONDS = 300


def adopted(assignment: Assignment, found: list[Found]) -> Assignment:
    promoted = promoted_of(found).assigned.revision
    newest = {one.assigned.revision: one.assigned for one in sorted(found, key=lambda one: one.generation)}
    whole = abs(sum(one.weight for one in newest.values()) - 100) <= EPSILON
    revisions = [
        one.but(
            weight=one.weight if whole else 100 * (revision == promoted),
            served=one.served or revision == promoted,
            # The route may not yet have had the weights that the workloads tell of.
            draining=len(newest) > 1,
        )
        for revision, one in newest.items()
    ]
    return assignment.but(
        revisions=revisions,
        promoted=promoted,
        issued=sorted({one.generation for one in found}),
        router=RouterAssignment() if promoted_of(found).routed else None,
    )


def taken_back(assignment: Assignment, record: Endpoint, observed: ObservedState) -> Assignment:
    """A cluster that is wanted again, and was too dark to hear of its removal, keeps what serves there for now."""
    if assignment.kept or not observed.unreachable:
        return assignment
    known = record.accepted.revisions
    serving = [
        one.revision
        for one in assignment.revisions
        if observed.of(one.revision).ready
        and record.releases.outcome(one.revision) in ("completed", "rolled_back")
        and one.revision in known
        and known[one.revision].renderable
    ]
    if not serving:
        return assignment
    last = max(serving, key=lambda revision: observed.of(revision).ready)
    kept = RevisionAssignment(revision=last, replicas=observed.of(last).replicas, weight=100, served=True)
    return assignment.but(
        revisions=[kept if one.revision == last else one for one in assignment.revisions], promoted=last
    )


def _may_start(snapshot: Snapshot, cluster: str) -> bool:
    """While the item is refused, a restored record is in force, and may have a region that the item has since left."""
    if snapshot.item is None:
        return False
    placement = as_map(snapshot.item.get("placement"))
    named = regions_in(snapshot.item, "target_regions") or regions_in(placement, "allowed_regions")
    return not named or snapshot.clusters[cluster].region in named


def needs_new_generation(snapshot: Snapshot, cluster: str, assignment: Assignment, observed: ObservedState) -> bool:
    """Whether the cluster will not act on an assignment as it is numbered now."""
    observation = observed.observation
    if observation is None or observation.generation != assignment.generation:
        return False
    # The cluster has nothing, and asks whether an item still wants the endpoint. Deleted objects are drift.
    absent = observation.absent and (not observation.applied or observation.drift.repair)
    return observation.newest_generation > assignment.generation or (absent and _may_start(snapshot, cluster))


def issued(
    snapshot: Snapshot, cluster: str, assignment: Assignment, before: Assignment, observed: ObservedState
) -> Assignment:
    """Generations are milliseconds, so that they go on rising when the state table is lost."""
    floor = observed.observation.newest_generation if observed.observation else 0
    generation = max(assignment.generation + 1, floor + 1, int(snapshot.now * 1000))
    known = [*([assignment.generation] if observed.current else assignment.issued), generation]
    weights = {one.revision: one.weight for one in before.revisions}
    shifted = any(one.weight != weights.get(one.revision, 0) for one in assignment.revisions)
    handover = assignment.router and assignment.router.handover
    shifted |= bool(handover) and handover != (before.router and before.router.handover)
    return assignment.but(
        generation=generation,
        issued=known if len(known) <= 2 * ISSUED_KEPT else known[:ISSUED_KEPT] + known[-ISSUED_KEPT:],
        shift=generation if shifted else assignment.shift,
        start_by=snapshot.now + START_SECONDS if _may_start(snapshot, cluster) else 0,
    )
