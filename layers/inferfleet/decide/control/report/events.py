"""The events of a decision, read off the difference between the record before it and after."""

from collections.abc import Iterator
from typing import Any

from inferfleet.decide.control import discovery
from inferfleet.decide.control.assign.phase import is_abandoned
from inferfleet.decide.control.report.regions import drift_lines
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.api.events import EventType
from inferfleet.model.api.status import RolloutStatus
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.events import Event

_ENDED = ("completed", "rolling_back", "rolled_back", "superseded")


def _event(kind: EventType, /, **detail: Any) -> Event:
    return Event(type=kind, detail=detail)


def events_of(snapshot: Snapshot, after: Endpoint) -> Iterator[Event]:
    before = snapshot.record
    placed, chosen = (
        [one.region for one in record.allocations.placed.chosen] if record.allocations.placed else []
        for record in (before, after)
    )
    if chosen != placed and after.allocations.placed:
        rejections = {one.region: one.reason for one in after.allocations.reasons if one.reason}
        yield _event(EventType.PLACED, regions=chosen, rejections=rejections)
    for cluster in before.deployments:
        yield from _of_cluster(snapshot, after, cluster)
    if after.releases.history is not before.releases.history:
        known = [pair for entry in before.releases.history for pair in entry.checks.items()]
        for region, checks in (pair for entry in after.releases.history for pair in entry.checks.items()):
            if (region, checks) not in known:
                yield _event(EventType.CHECKS, region=region, **checks.model_dump())
    answer, command = after.releases.answer, after.accepted.command
    # An answer that the item shows already was only read back from it, after a loss of the state table.
    shown = discovery.dig(snapshot.item, "status", "command")
    if answer and command and answer != before.releases.answer and answer.model_dump() != shown:
        yield _event(EventType.COMMAND, action=command.action, **answer.model_dump())
    was, rollout = before.releases.active, after.releases.active
    if was and rollout and was.id == rollout.id and was.attempt != rollout.attempt:
        yield _event(EventType.RESTARTED, revision=rollout.revision, ended_execution=before.execution)
    if after.gone and not before.gone:
        yield _event(EventType.ENDPOINT_DELETED)
    yield from _of_status(before, after)


def _of_cluster(snapshot: Snapshot, after: Endpoint, cluster: str) -> Iterator[Event]:
    before, deployment = snapshot.record, after.deployments.get(cluster)
    earlier = before.deployments[cluster]
    region, observation = earlier.region, snapshot.observed(cluster, earlier).observation
    if is_abandoned(snapshot, after, cluster):
        why = "the item gives it up" if cluster in snapshot.clusters else "its cluster left the settings"
        yield _event(EventType.ABANDONED, region=region, message=why)
    if deployment is None or observation is None:
        return
    if found := discovery.to_adopt(snapshot, after, cluster):
        yield _event(EventType.ADOPTED, region=region, revision=discovery.promoted_of(found).assigned.revision)
    old, new = (record.allocations.clusters.get(cluster) for record in (before, after))
    followed = old and new and observation.scaled and old.epoch == new.epoch and old.scaled != new.scaled
    if followed and old and new and observation.scaled and old.replicas != new.replicas and after.running:
        reason = observation.scaled.reason
        yield _event(EventType.SCALED, region=region, before=old.replicas, replicas=new.replicas, reason=reason)
    if deployment.shortage and not earlier.shortage:
        yield _event(EventType.REPLICA_FREED, region=region, message="no spare GPU: one old replica makes room")
    (found_before, held_before), (found_now, held_now) = (
        record.report.drift_announced.get(cluster, (0, 0)) for record in (before, after)
    )
    for sighting in observation.drift.recent:
        if found_before < sighting.at <= found_now:
            mode = deployment.assignment.drift.mode
            yield _event(EventType.DRIFT, region=region, mode=mode, **sighting.finding.model_dump())
    if held_now > held_before:
        yield _event(EventType.DRIFT_FIGHT, region=region, message=": ".join(drift_lines(deployment, observation)[:2]))


def _of_status(before: Endpoint, after: Endpoint) -> Iterator[Event]:
    for region, now in after.report.region_status.items():
        then = before.report.region_status.get(region)
        if then is None or then.state != now.state:
            yield _event(EventType.REGION_STATE, previous_state=then and then.state, **now.model_dump(mode="json"))
    earlier, status = before.report.status, after.report.status
    if status is None:
        return
    if earlier is None or (earlier.state, earlier.trigger) != (status.state, status.trigger):
        detail = status.model_dump(mode="json", exclude={"rollout", "command", "placement"})
        previous = earlier.state if earlier else None
        yield _event(EventType.ENDPOINT_STATE, previous_state=previous, state_number=status.state.number, **detail)
    was, rollout = earlier.rollout if earlier else None, status.rollout
    if rollout and (was is None or _position(was) != _position(rollout)):
        if was and was.revision != rollout.revision and was.phase not in _ENDED:
            # One decision can end a rollout and start the next, so that status never shows the end.
            completed = after.releases.outcome(was.revision) == "completed"
            phase, message = (
                ("completed", "serving in every region")
                if completed
                else ("superseded", f"superseded by {rollout.revision}")
            )
            yield _event(EventType.ROLLOUT, **was.model_dump(mode="json") | {"phase": phase, "message": message})
        yield _event(EventType.ROLLOUT, **rollout.model_dump(mode="json"))


def _position(rollout: RolloutStatus) -> tuple[str, str, int]:
    return rollout.revision, rollout.phase, rollout.step
