"""Takes the count that a cluster's autoscaler chose, and splits `mixed` replicas between capacity types."""

from inferfleet.decide.control.assign.spot import Pods, Split, split
from inferfleet.decide.control.world import ObservedState, World
from inferfleet.model.api.events import EventType
from inferfleet.model.state.assignment import Autoscale, RevisionAssignment
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.observation import SpotStatus


def follow_autoscalers(endpoint: Endpoint, world: World) -> None:
    if not (endpoint.intent and endpoint.intent.autoscaling and endpoint.desired == "serve"):
        return
    for region in endpoint.regions:
        site = endpoint.sites[region]
        observation, before = world.view(region, site).observation, endpoint.replicas_in(region)
        scaled = observation.scaled if observation else None
        # A count from before the user last set one is no longer wanted.
        if scaled and scaled.epoch == endpoint.intent.scale_epoch and site.autoscale and scaled.count != before:
            site.scaled = scaled.count
            if (after := endpoint.replicas_in(region)) != before:
                if site.change in (None, "auto_up", "auto_down"):
                    site.change = "auto_up" if after > before else "auto_down"
                world.announce(EventType.SCALED, region=region, before=before, replicas=after, reason=scaled.reason)


def autoscale_of(endpoint: Endpoint, region: str) -> Autoscale | None:
    intent = endpoint.intent
    if not (intent and intent.autoscaling and endpoint.desired == "serve" and region in endpoint.regions):
        return None
    return Autoscale(policy=intent.autoscaling, count=endpoint.replicas_in(region), epoch=intent.scale_epoch)


def fit_to_capacity(slot: RevisionAssignment, view: ObservedState, base: int) -> None:
    seen = view.of(slot.revision)
    slot.limits = seen.limits if slot.replicas else {}
    if slot.mixed:
        spot = seen.spot or SpotStatus()
        # The cluster has already said whether the wait is over.
        waiting = Pods(spot.ready, [0 if spot.overdue else 1] * spot.waiting)
        previous = Split(on_demand=slot.on_demand, spot=slot.spot)
        after = split(previous, slot.replicas, Pods(seen.ready - spot.ready), waiting, 1, base, wait_seconds=1)
        slot.on_demand, slot.spot = after.on_demand, after.spot
