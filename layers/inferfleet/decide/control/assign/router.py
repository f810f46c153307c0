"""Puts an endpoint on the router or takes it off, without losing a request.

The gateway prefers an endpoint's own route to the router's. So both exist during a handover: the way that is to
remain is made first, and the other goes once that has been in force for the drain time.
"""

from inferfleet.decide.control.observed import ObservedState
from inferfleet.model.state.assignment import Assignment
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.router import RouterAssignment


def with_router(
    record: Endpoint, cluster: str, before: Assignment, assignment: Assignment, observed: ObservedState
) -> Assignment:
    """`before` is what the cluster has been told so far, or was found with."""
    intent, allocation, present = record.accepted.intent, record.allocations.clusters.get(cluster), before.router
    if intent is None or allocation is None or not (present or allocation.routed):
        return assignment
    wanted = RouterAssignment(
        models=record.model_names,
        routing=intent.routing,
        logging=intent.logging,
        autoscaled=intent.autoscaling is not None and record.accepted.desired == "serve",
        engine_key=intent.policy.builtin_checks.api_key,
    )
    arrived = assignment.but(router=wanted if allocation.routed else None)
    if not before.kept or (allocation.routed and before.through_router):
        return arrived
    during = wanted.but(handover="to_router" if allocation.routed else "from_router")
    if present and present.handover == during.handover:
        over = observed.routed and not any(one.draining for one in assignment.revisions)
        return arrived if over else assignment.but(router=during)
    revisions = [one.but(draining=one.draining or one.weight > 0) for one in assignment.revisions]
    return assignment.but(router=during, revisions=revisions)
