"""Whether AWS's load balancer does what a route says. Its controller accepts the route before it has tried."""

from collections.abc import Mapping
from typing import NamedTuple

from inferfleet.decide.cluster.traffic.route import route_weights
from inferfleet.model.failure import Code, Failure, failure
from inferfleet.model.names import revision_name
from inferfleet.model.state.assignment import Assignment
from inferfleet.model.state.observation import Observation, RevisionStatus


class Forwarding(NamedTuple):
    """What AWS shows for one endpoint. Target groups go by the names of their Services."""

    rules: list[dict[str, int]]
    """The weights of each listener rule that has one of its target groups."""
    healthy: dict[str, int]


def awaits_confirmation(assignment: Assignment, previous: Observation | None) -> bool:
    """AWS is asked from a shift of weights until it shows them, and at no other time."""
    confirmed = previous and previous.shift == assignment.shift and previous.shift_routed_at
    return not confirmed and any(one.draining for one in assignment.revisions)


def _shares(weights: Mapping[str, int]) -> dict[str, float]:
    return {name: round(100 * weight / sum(weights.values()), 1) for name, weight in weights.items() if weight}


def unconfirmed(
    assignment: Assignment, revisions: Mapping[str, RevisionStatus], shown: Forwarding | Failure | None
) -> Failure | None:
    """`shown` is why AWS could not be asked, or None if there was no need to."""
    if not isinstance(shown, Forwarding):
        return shown
    services = {revision_name(assignment.endpoint, one.revision): one.revision for one in assignment.kept}
    weights = route_weights(assignment.kept)
    wanted = _shares({service: weights[revision] for service, revision in services.items()})
    for present in map(_shares, shown.rules or [{}]):
        if present != wanted:
            sends = ", ".join(f"{share:g}% to {name}" for name, share in sorted(present.items())) or "nothing to it"
            advice = "if this lasts, the events of the Gateway and the controller's log say why"
            return failure(Code.BALANCER_PENDING, f"the load balancer still sends {sends}; {advice}")
    for service in wanted:
        if (healthy := shown.healthy.get(service, 0)) < (ready := revisions[services[service]].ready):
            why = f"the load balancer finds {healthy} of the {ready} ready pods of {service} healthy"
            return failure(Code.BALANCER_PENDING, why)
    return None
