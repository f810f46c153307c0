"""How a revision's replicas are laid over its workloads, so that shrinking gives up sick pods before ready ones."""

from inferfleet.decide.control.assign.shift import Draft
from inferfleet.decide.control.assign.spot import Split, split
from inferfleet.decide.control.observed import ObservedState
from inferfleet.model.state.assignment import RevisionAssignment
from inferfleet.model.state.observation import RevisionStatus, SpotStatus


def lost_replicas(earlier: RevisionAssignment, draft: Draft, observed: ObservedState) -> int:
    status = observed.of(draft.revision)
    lost = earlier.lost
    if observed.current:
        lost = status.replicas - status.ready if status.problem and status.problem.final else 0
    return max(min(lost, draft.replicas - status.ready), 0)


def laid_out(assigned: RevisionAssignment, status: RevisionStatus, base: int, *, outgoing: bool) -> RevisionAssignment:
    """`base` is the item's `on_demand_base`. An `outgoing` revision is being replaced by another."""
    counts = {"": assigned.replicas}
    if assigned.mixed:
        assigned = _split(assigned, status, base, outgoing=outgoing)
        counts = {"on-demand": assigned.on_demand, "spot": assigned.spot}
    vacancies = {}
    for capacity, count in counts.items():
        kept = status.ready_groups.get(capacity, [])[:count]
        if kept and kept[-1] >= count:
            vacancies[capacity] = kept[-1] + 1 - count
    return assigned.but(limits=status.limits if assigned.replicas else {}, vacancies=vacancies)


def _split(assigned: RevisionAssignment, status: RevisionStatus, base: int, *, outgoing: bool) -> RevisionAssignment:
    spot, replicas = status.spot or SpotStatus(), assigned.replicas + assigned.standby
    on_demand_ready = max(status.ready - spot.ready, 0)
    if outgoing and min(spot.ready, assigned.spot) + on_demand_ready >= replicas:
        # Its ready pods are all that it still needs, so a sick on-demand pod must not hold the new revision's place.
        base = min(base, on_demand_ready)
    after = split(Split(assigned.on_demand, assigned.spot), replicas, base, on_demand_ready, spot)
    return assigned.but(on_demand=after.on_demand, spot=after.spot)
