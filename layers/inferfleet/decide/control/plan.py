"""The control plane's one decision: from a snapshot of one endpoint to the effects that follow from it.

The snapshot has the item, the record and the clusters' reports as they are now. The decision does not know what woke
it, so events may be lost, repeated or late. It does no I/O, and for the same snapshot it has the same effects.

It runs five phases, each once. Each writes one part of the record, and no other phase writes that part.

1. Accept (`accepted`) reads the item. It comes first so that a stop, a deletion or a command is known even if the
   rest is refused; everything after it works from the last item that was accepted.
2. Place (`allocations`) says which clusters run the endpoint, and with how many replicas. A rollout can only form its
   waves from clusters that are known.
3. Roll out (`releases`) says which revision each of those clusters should have, at what weight. It is the only phase
   that can let a new revision advance, so every gate is in it.
4. Assign (`deployments`) moves each cluster one safe step towards that. It follows the rollout, so that a failure
   cuts the canary in the decision that sees it.
5. Report (`report`) comes last, so that status describes what is stored with it.

A phase sees this decision's parts from the phases before it, and the last decision's from those after it. What it
misses that way, it sees in the next decision. When nothing has changed, each phase returns its part as it was, and
there is nothing to write.
"""

from dataclasses import dataclass, field

from inferfleet.decide.control.accept.phase import accept
from inferfleet.decide.control.assign.phase import assign
from inferfleet.decide.control.discovery import path_of
from inferfleet.decide.control.footprint import book
from inferfleet.decide.control.placement.phase import place
from inferfleet.decide.control.report.events import events_of
from inferfleet.decide.control.report.phase import report
from inferfleet.decide.control.rollout.gate import gate
from inferfleet.decide.control.rollout.phase import roll_out
from inferfleet.decide.control.signals import Pruned, Removed
from inferfleet.decide.control.snapshot import RawItem, Rows, Snapshot
from inferfleet.model.api.item import desired_state
from inferfleet.model.api.settings import Settings
from inferfleet.model.state import keys
from inferfleet.model.state.accepted import Accepted
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.base import Stored
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.events import EventBatch
from inferfleet.model.state.keys import Key
from inferfleet.model.state.pins import PinRequest

# DynamoDB's limit on the actions of one transaction.
MOST_WRITES = 100


@dataclass(frozen=True)
class Effects:
    record: Endpoint
    writes: Rows = field(default_factory=dict)
    """One transaction, in which None deletes a row. It fails if a versioned record has changed since it was read."""
    work: dict[str, Work] = field(default_factory=dict)
    """By cluster: the new work among the writes. Each of these clusters gets a message."""
    pin_requests: list[PinRequest] = field(default_factory=list)
    step_due: bool = False
    unfinished: bool = False
    """The transaction was full, so the endpoint needs a further decision at once."""


def plan(snapshot: Snapshot) -> Effects:
    """Raises `NotLoadedError` if the snapshot lacks rows that this decision needs."""
    if not _is_known(snapshot):
        return Effects(snapshot.record)
    record = _starting_point(snapshot)

    acceptance = accept(snapshot, record)
    record, snapshot = record.but(accepted=acceptance.accepted), snapshot.with_rows(acceptance.rows)
    placing = place(snapshot, record)
    record = record.model_copy(update={"allocations": placing.allocations})
    record = record.but(releases=roll_out(snapshot, record, placing.unfit))
    assigning = assign(snapshot, record, acceptance.probes)
    record = record.but(deployments=assigning.deployments)
    rollout = record.releases.active
    wait = gate(snapshot, record, rollout) if rollout else None
    record = record.but(report=report(snapshot, record, wait))

    rows, step_due = {**acceptance.rows, **assigning.rows}, rollout is not None and wait is None
    return _effects(snapshot, record, rows, assigning.work, acceptance.pin_requests, step_due)


def likely_rows(settings: Settings, record: Endpoint, item: RawItem | None) -> list[Key[Stored]]:
    """Rows that are worth reading along with the snapshot. A wrong guess costs only time."""
    likely: list[Key[Stored]] = [keys.ORDERS]
    if item is not None and not record.footprint.claims:
        likely.append(keys.paths(path_of(record.name, item)[:200].encode(errors="replace").decode()))
        likely += [keys.model_name(record.name)] if settings.router.enabled else []
    if rollout := record.releases.active:
        likely += [keys.revision(record.name, one) for one in (rollout.revision, record.releases.stable) if one]
    return likely


def is_at_rest(snapshot: Snapshot) -> bool:
    """Whether a decision that changed nothing, and read no further rows, would be the same at any later time."""
    record = snapshot.record
    if snapshot.item is None and not record.gone:
        return False
    # A cluster that has never swept becomes unreachable by the clock alone.
    timed = any(one.probe or not snapshot.clusters[id].swept_at for id, one in record.deployments.items())
    return not (timed or record.releases.active or record.accepted.may_clear)


def _is_known(snapshot: Snapshot) -> bool:
    signal = snapshot.signal
    removal = isinstance(signal, Removed) or (isinstance(signal, Pruned) and bool(signal.regions))
    return snapshot.item is not None or snapshot.record.version > 0 or removal


def _starting_point(snapshot: Snapshot) -> Endpoint:
    """When a deleted endpoint's name is used again, only what is still on its way out carries over."""
    record, item = snapshot.record, snapshot.item
    if record.accepted.desired != "deleted" or item is None or desired_state(item) == "deleted":
        return record
    kept = {} if record.gone else {"revisions": record.accepted.revisions, "pins": record.accepted.pins}
    return Endpoint(
        name=record.name,
        version=record.version,
        accepted=Accepted(tombstone=record.accepted.tombstone).but(**kept),
        deployments=record.deployments,
        footprint=record.footprint,
    )


def _effects(
    snapshot: Snapshot,
    record: Endpoint,
    rows: Rows,
    work: dict[str, Work],
    pin_requests: list[PinRequest],
    step_due: bool,
) -> Effects:
    before, name = snapshot.record, record.name
    assignments: Rows = {
        **{keys.work(cluster, name): None for cluster in before.deployments if cluster not in record.deployments},
        **{keys.work(cluster, name): one for cluster, one in work.items()},
    }
    # The record and its events take two places.
    bookkeeping = book(snapshot, record, rows, MOST_WRITES - 2 - len(assignments))
    record = record.but(footprint=bookkeeping.footprint)
    writes = {**assignments, **bookkeeping.writes}
    if writes or record != before:
        writes[keys.endpoint(name)] = record
        if events := list(events_of(snapshot, record)):
            batch = EventBatch(endpoint=name, at=snapshot.now, request_id=record.accepted.request_id, events=events)
            writes[keys.events(name, snapshot.now, record.version + 1)] = batch
    return Effects(record, writes, work, pin_requests, step_due, bookkeeping.unfinished)
