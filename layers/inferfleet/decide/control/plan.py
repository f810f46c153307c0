"""The control plane's one decision: from the item, the record and the clusters' reports to the next record.

It looks only at the present state, never at what event woke it, so events may be lost, repeated or reordered.
"""

import re
from dataclasses import dataclass, field

from inferfleet.decide.control import adoption, commands, rollout
from inferfleet.decide.control.autoscale import follow_autoscalers
from inferfleet.decide.control.claims import record_claims
from inferfleet.decide.control.intake import Raw, new_site, regions_in, take_item
from inferfleet.decide.control.pinning import take_pinned
from inferfleet.decide.control.placing import choose_regions
from inferfleet.decide.control.revisions import forget_unused
from inferfleet.decide.control.sites import update_sites, work_of
from inferfleet.decide.control.status import derive_status
from inferfleet.decide.control.world import World
from inferfleet.model.api.events import EventType
from inferfleet.model.api.item import NAME
from inferfleet.model.failure import Code, failure
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.endpoint import Endpoint, Reservations, Revision, StoredManifest
from inferfleet.model.state.events import Event
from inferfleet.model.state.pins import Pinned, PinRequest


@dataclass(frozen=True)
class Removed:
    """The stream reported that the row was deleted."""

    last_image: Raw


@dataclass(frozen=True)
class StepCall:
    """The state machine asks for a step, and will then wait on the token."""

    execution: str
    token: str


@dataclass(frozen=True)
class ExecutionEnded:
    execution: str
    stopped_by_someone: bool


@dataclass(frozen=True)
class Pruned:
    """An operator wants the objects in these regions removed, if nothing asks for them."""

    regions: list[str]
    rowless: bool
    """Also the whole endpoint, if it has a record and no item."""


Signal = Removed | StepCall | ExecutionEnded | Pruned | Pinned | None


@dataclass(frozen=True)
class Plan:
    """What to store, in one transaction that fails if `endpoint.version` is no longer the stored one."""

    endpoint: Endpoint
    changed: bool = False
    work: dict[str, Work | None] = field(default_factory=dict)
    revisions: dict[str, Revision | StoredManifest | None] = field(default_factory=dict)
    """Manifests are kept beside revisions, under their longer names."""
    pin_requests: list[PinRequest] = field(default_factory=list)
    ledgers: dict[str, Reservations] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    reactions: list[float] = field(default_factory=list)
    step_due: bool = False


def _follow_execution(endpoint: Endpoint, signal: Signal, world: World) -> None:
    active = endpoint.active_rollout
    if active is None or not isinstance(signal, StepCall | ExecutionEnded) or signal.execution != endpoint.execution:
        return
    if isinstance(signal, StepCall):
        active.token = signal.token
        rollout.advance(endpoint, world)
    elif signal.stopped_by_someone:
        rollout.fail(endpoint, failure(Code.ABORTED, "its Step Functions execution was stopped"), world, cut=False)
    else:
        active.attempt, active.token = active.attempt + 1, None
        world.announce(EventType.RESTARTED, revision=active.revision, ended_execution=signal.execution)


def _abandon(endpoint: Endpoint, regions: set[str], why: str, world: World) -> None:
    for region in sorted(regions & endpoint.sites.keys()):
        del endpoint.sites[region]
        world.announce(EventType.ABANDONED, region=region, message=why)


def _take_orphans(endpoint: Endpoint, regions: list[str], world: World) -> None:
    """A site that no item asks for is adopted and then emptied, as for any region that is removed."""
    # An item that was never accepted may be all that is known of what serves.
    if re.fullmatch(NAME, endpoint.name) and (endpoint.intent or endpoint.desired == "deleted"):
        for region in world.settings.clusters.keys() & regions - endpoint.sites.keys():
            endpoint.sites[region], endpoint.gone = new_site(endpoint, world), False


def plan(before: Endpoint, item: Raw | None, signal: Signal, world: World) -> Plan:
    """`before` is an empty record, of version 0, for an endpoint that has none."""
    removed = signal.last_image if isinstance(signal, Removed) else None
    if isinstance(signal, Pruned) and (signal.rowless or not before.regions) and (signal.regions or before.version):
        removed = {"target_regions": signal.regions}
    elif item is None and (before.gone or (removed is None and not before.version)):
        return Plan(before)
    endpoint = before.model_copy(deep=True)
    _abandon(endpoint, endpoint.sites.keys() - world.settings.clusters, "its cluster left the settings", world)
    rollout.remember_canary(endpoint)
    if isinstance(signal, Pinned):
        take_pinned(endpoint, signal, world)
    take_item(endpoint, item, removed, world)
    choose_regions(endpoint, world)
    _abandon(endpoint, regions_in(item, "abandoned_regions") - set(endpoint.regions), "the item gives it up", world)
    if isinstance(signal, Pruned):
        _take_orphans(endpoint, signal.regions, world)
    adoption.adopt(endpoint, world)
    adoption.note_good(endpoint, world)
    follow_autoscalers(endpoint, world)
    rollout.forget_departed(endpoint)
    rollout.steer(endpoint, world)
    rollout.guard(endpoint, world)
    rollout.get_unstuck(endpoint, world)
    commands.obey(endpoint, world)
    rollout.steer(endpoint, world)
    _follow_execution(endpoint, signal, world)
    adoption.note_good(endpoint, world)
    rollout.steer(endpoint, world)
    rollout.remember_canary(endpoint)
    update_sites(endpoint, before, world)
    if endpoint.desired == "deleted" and not endpoint.sites and not endpoint.gone:
        endpoint.gone = True
        world.announce(EventType.ENDPOINT_DELETED)
    if endpoint.rollout and not endpoint.rollout.active:
        endpoint.rollout.token = None
    record_claims(endpoint, world)
    if not endpoint.gone:
        derive_status(endpoint, world)
    return _differences(before, endpoint, world)


def _differences(before: Endpoint, endpoint: Endpoint, world: World) -> Plan:
    work: dict[str, Work | None] = dict.fromkeys(before.sites.keys() - endpoint.sites.keys())
    for region, site in endpoint.sites.items():
        earlier = before.sites.get(region)
        if earlier is None or earlier.orders != site.orders or (before.placed is None) != (endpoint.placed is None):
            work[region] = work_of(endpoint, region, world)
    forget_unused(endpoint)
    gone = {*before.revisions, *before.manifests} - {*endpoint.revisions, *endpoint.manifests}
    revisions: dict[str, Revision | StoredManifest | None] = dict.fromkeys(gone)
    revisions |= {one: world.revisions[one] for one in world.changed_revisions.intersection(endpoint.revisions)}
    revisions |= {
        one: StoredManifest(text=text) for one, text in world.new_manifests.items() if one in endpoint.manifests
    }
    active = endpoint.active_rollout
    return Plan(
        endpoint=endpoint,
        changed=endpoint != before,
        work=work,
        revisions=revisions,
        ledgers={name: world.ledgers[name] for name in world.changed_ledgers},
        pin_requests=world.pin_requests,
        events=world.events,
        reactions=world.reactions,
        step_due=active is not None and rollout.gate(endpoint, active, world).open,
    )
