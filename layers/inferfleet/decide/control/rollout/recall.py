"""Reads back from the item's status what a lost or restored state table no longer knows.

Clusters can say what runs, but not that a revision has failed or was waiting for a person.
"""

import contextlib

from pydantic import ValidationError

from inferfleet.decide.control.discovery import dig, item_knows_more
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.api.status import Status
from inferfleet.model.failure import Code, failure
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.rollout import Interruption, Releases


def _newer_status(snapshot: Snapshot) -> Status | None:
    if item_knows_more(snapshot):
        with contextlib.suppress(ValidationError):
            return Status.model_validate(dig(snapshot.item, "status"))
    return None


def _without_stale_baselines(snapshot: Snapshot, record: Endpoint, status: Status) -> Releases:
    """A region that runs nothing now must not start with the revision that was stable at the time of the backup."""
    releases, allocated = record.releases, record.allocations.clusters
    running = {
        id: baseline
        for id, baseline in releases.baselines.items()
        if id in allocated and dig(snapshot.item, "region_status", allocated[id].region, "revision")
    }
    stale = releases.stable not in (None, status.revision)
    return releases.but(baselines=running, later_stable=status.revision) if stale else releases


def recalled(snapshot: Snapshot, record: Endpoint) -> Releases:
    releases, command, status = record.releases, record.accepted.command, _newer_status(snapshot)
    releases = _without_stale_baselines(snapshot, record, status) if status else releases
    if status is None or status.rollout is None:
        return releases
    releases = releases.but(answer=status.command)
    revision, phase = status.rollout.revision, status.rollout.phase
    obeyed = command if command and status.command and status.command.id == command.id else None
    if phase == "awaiting_approval" and not releases.active:
        releases = releases.but(interruption=Interruption(revision=revision, paused=False))
    if status.failure is None:
        return releases
    rejected = {revision} if phase in ("rolling_back", "rolled_back") else set()
    if obeyed and obeyed.action == "rollback" and status.failure.code is Code.ABORTED:
        rejected |= {obeyed.revision, revision} if phase == "superseded" else {obeyed.revision}
    # Status may show a cluster's own trouble in place of the revision's, and that is never why one failed.
    code = Code.UNACCOUNTED if status.failure.stage == "cluster" else status.failure.code
    cause = failure(code, "the cause was lost with the state table")
    return releases.but(blocked=dict.fromkeys(sorted(rejected - {str(status.revision)}), cause) | releases.blocked)
