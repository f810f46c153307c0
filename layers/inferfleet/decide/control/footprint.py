"""The reservations and rows that go with an endpoint's record, as far as one transaction has room for them."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from inferfleet.decide.control.snapshot import Rows, Snapshot
from inferfleet.model.state import keys
from inferfleet.model.state.base import Stored
from inferfleet.model.state.endpoint import Endpoint, Footprint
from inferfleet.model.state.keys import Key
from inferfleet.model.state.reservations import Holding
from inferfleet.model.state.router import EndpointListing

# A reservation is kept for this many inventories after its pods were ready.
KEPT_INVENTORIES = 3
# Times are rounded up to this part of the inventory period, so that the reservations of many endpoints merge.
ROUNDING = 0.1


class Bookkeeping(NamedTuple):
    footprint: Footprint
    writes: Rows
    unfinished: bool
    """Some writes had no room, and need a further decision."""


def book(snapshot: Snapshot, record: Endpoint, stored: Rows, room: int) -> Bookkeeping:
    """`stored` has the revisions and manifests that the phases made.

    If there is no room for all the writes, new claims go first, and releases wait for the next decision.
    """
    before, accepted = record.footprint, record.accepted
    needed = set() if record.gone else {*accepted.revisions, *accepted.manifests}
    writes: dict[Key[Stored], Stored | None] = {key: row for key, row in stored.items() if key.name in needed}
    rows, claims, holdings = {*before.rows, *(key.name for key in writes)}, dict(before.claims), dict(before.holdings)
    if (listing := _listing(record)) != before.listing:
        writes[keys.listing(record.name)] = listing or EndpointListing()
    wanted_claims, wanted_holdings = dict(_claims(record)), dict(_holdings(snapshot, record))
    due: list[tuple[bool, Key[Stored], str]] = [
        *((name not in wanted_claims, keys.reservations(name), name) for name in _differing(claims, wanted_claims)),
        *((id not in wanted_holdings, keys.gpus(id), id) for id in _differing(holdings, wanted_holdings)),
    ]
    due.sort(key=lambda one: one[0])
    room = max(room - len(writes), 0)
    fitting = {key: name for _, key, name in due[:room]}
    snapshot.require(fitting)
    for key, name in fitting.items():
        if key == keys.gpus(name):
            since = snapshot.now - KEPT_INVENTORIES * snapshot.settings.timings.inventory_seconds
            gpus = snapshot.get_or_empty(keys.gpus(name))
            writes[key] = gpus.adjusted([wanted_holdings.get(name)], [holdings.pop(name, None)], since)
            holdings |= {name: wanted_holdings[name]} if name in wanted_holdings else {}
        else:
            held = snapshot.get_or_empty(keys.reservations(name))
            holders = {holder: what for holder, what in held.holders.items() if holder != record.name}
            claims.pop(name, None)
            if name in wanted_claims:
                holders[record.name] = claims[name] = wanted_claims[name]
            writes[key] = held.but(holders=holders)
    unused = sorted(rows - needed)
    removed = unused[: room - len(fitting)]
    writes |= dict.fromkeys(keys.revision(record.name, name) for name in removed)
    left = snapshot.record.deployments.keys() - record.deployments.keys()
    footprint = before.but(
        rows=sorted(rows.difference(removed)),
        claims=claims,
        holdings=holdings,
        listing=listing,
        left_at=snapshot.now if left else before.left_at,
    )
    return Bookkeeping(footprint, writes, len(due) + len(unused) > room)


def _differing(held: Mapping[str, object], wanted: Mapping[str, object]) -> list[str]:
    return [name for name in {**held, **wanted} if held.get(name) != wanted.get(name)]


def _claims(record: Endpoint) -> Iterator[tuple[str, str]]:
    if record.accepted.intent and not record.gone:
        yield keys.paths(record.accepted.intent.path).name, record.accepted.intent.path
        yield from ((keys.model_name(name).name, name) for name in record.model_names)
    for cluster, deployment in record.deployments.items():
        gateway = deployment.assignment.gateway
        if gateway and gateway.controller == "alb" and not deployment.assignment.through_router:
            yield keys.gateways(cluster).name, gateway.key


def _listing(record: Endpoint) -> EndpointListing | None:
    intent = record.accepted.intent
    routed = {cluster: one.region for cluster, one in record.allocations.clusters.items() if one.routed}
    if intent is None or not routed:
        return None
    allowed = sorted(filter(intent.routing.allows, set(routed.values())))
    return EndpointListing(path=intent.path, models=record.model_names, clusters=sorted(routed), regions=allowed)


def _holdings(snapshot: Snapshot, record: Endpoint) -> Iterator[tuple[str, Holding]]:
    allocations, unit = record.allocations, ROUNDING * snapshot.settings.timings.inventory_seconds
    for cluster, allocation in allocations.clusters.items():
        if allocations.reserves_in(cluster) and (deployment := record.deployments.get(cluster)):
            choice = allocations.placed.choice(allocation.region) if allocations.placed else None
            uses = [] if allocation.leaving else choice.uses if choice else allocation.uses or []
            held = record.footprint.holdings.get(cluster)
            ready_at = held.ready_at if held else None
            if ready_at is None and deployment.change is None:
                ready_at = math.ceil(snapshot.now / unit) * unit
            yield cluster, Holding(gpus=deployment.assignment.gpus, uses=uses, ready_at=ready_at)
