"""Derives `status` and `region_status`."""

from typing import NamedTuple

from inferfleet.decide.control.discovery import found_in
from inferfleet.decide.control.placement.regions import is_short_of_regions
from inferfleet.decide.control.report.conditions import RegionCondition, Situation, condition_in, of_region
from inferfleet.decide.control.report.regions import evacuated_status, is_backing_off, region_status
from inferfleet.decide.control.rollout.gate import Wait, watched
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.api.status import Phase, RolloutStatus, State, Status, Trigger
from inferfleet.model.failure import Code, Failure, clip, failure
from inferfleet.model.state.endpoint import Endpoint, Report
from inferfleet.model.state.rollout import ClusterPhase, Rollout, RolloutState

# The trigger of a failed deployment, by the failure's stage.
_FAILED_BY = {
    "configuration": Trigger.INVALID_CONFIG,
    "apply": Trigger.INVALID_CONFIG,
    "checks": Trigger.ANALYSIS_FAILED,
    "analysis": Trigger.ANALYSIS_FAILED,
    "rollout": Trigger.CONFIG_UPDATE_COMPLETED,
    "cluster": Trigger.INTERNAL_ERROR,
    "control": Trigger.INTERNAL_ERROR,
}
# The trigger on becoming healthy, by the state before.
_HEALTHY_AFTER = {State.UPSCALING: Trigger.UPSCALE_COMPLETED, State.DOWNSCALING: Trigger.DOWNSCALE_COMPLETED}
_PENDING = {"pin": "pinning model_source", "discovery": "asking the clusters whether it runs already"}


class _Summary(NamedTuple):
    state: State
    trigger: Trigger
    message: str
    cause: Failure | None = None


def report(snapshot: Snapshot, record: Endpoint, wait: Wait | None) -> Report:
    """`wait` is what holds up the active rollout's next step."""
    if record.gone:
        return record.report
    conditions, regions, announced = dict[str, RegionCondition](), {}, {}
    shown: dict[str, list[str]] = {}
    for cluster, deployment in record.deployments.items():
        if deployment.probe and not found_in(snapshot, cluster):
            continue
        shown.setdefault(deployment.region, []).append(cluster)
        observed = snapshot.observed(cluster, deployment)
        found, held = record.report.drift_announced.get(cluster, (0.0, 0.0))
        if observation := observed.observation:
            found = max([found, *(sighting.at for sighting in observation.drift.recent)])
            held = max(held, observation.drift.held_until) if is_backing_off(deployment, observation) else held
        if found or held:
            announced[cluster] = found, held
    for region, clusters in shown.items():
        counted = [cluster for cluster in clusters if not _was_left_dark(snapshot, record, cluster)]
        condition = of_region([condition_in(snapshot, record, cluster) for cluster in counted or clusters])
        regions[region] = region_status(snapshot, record, counted or clusters, condition)
        conditions |= {region: condition} if counted else {}
    for region in record.allocations.evacuated:
        regions[region] = regions.get(region) or evacuated_status(snapshot, record, region)
    rollout = _rollout_status(snapshot, record, record.releases.rollout, wait) if record.releases.rollout else None
    state, trigger, message, cause = _summary(record, conditions, rollout)
    if (pin := record.accepted.pin(record.target)) and pin.failure:
        message += "; model_source could not be pinned, and is left to the engine"
    if drifted := next((one for one in regions.values() if one.drift), None):
        message += f"; drift in {drifted.region}: {drifted.drift[0]}"
    message += "".join(f"; {note}" for note in cluster_notes(snapshot, record))
    status = Status(
        state=state,
        trigger=trigger,
        message=clip(message, 2000),
        request_id=record.accepted.request_id,
        revision=record.releases.stable or record.target,
        rollout=rollout,
        failure=cause,
        command=record.releases.answer,
        placement=record.allocations.reasons,
    )
    return record.report.but(status=status, region_status=regions, drift_announced=announced)


def _was_left_dark(snapshot: Snapshot, record: Endpoint, cluster: str) -> bool:
    """An unreachable cluster that the endpoint has moved away from is cleaned up whenever it returns."""
    allocations, deployment = record.allocations, record.deployments[cluster]
    replaced = allocations.placed or deployment.region in (*allocations.homes, *allocations.evacuated)
    return bool(replaced and cluster not in allocations.clusters and snapshot.observed(cluster, deployment).unreachable)


def cluster_notes(snapshot: Snapshot, record: Endpoint) -> list[str]:
    """What operators' orders for clusters mean for the endpoint."""
    allocations = record.allocations
    notes = [
        f"{region} is evacuated, and its replicas are in {', '.join(one.covered_by)}"
        for region, one in allocations.evacuated.items()
    ]
    for cluster in allocations.clusters:
        if why := allocations.stuck.get(cluster):
            notes.append(f"the cluster {cluster} is {snapshot.order(cluster)}, and it cannot leave: {why}")
        elif order := snapshot.order(cluster):
            notes.append(f"the cluster {cluster} is {order}")
    return notes


def _rollout_status(snapshot: Snapshot, record: Endpoint, rollout: Rollout, wait: Wait | None) -> RolloutStatus:
    phase: Phase
    weight = 0.0
    if rollout.active:
        notes = [f"{snapshot.clusters[cluster].region} is skipped" for cluster in rollout.skipped]
        for cluster in watched(snapshot, record, rollout):
            if cluster.deployment.shortage:
                notes.append(f"{cluster.deployment.region} has no spare GPU, so one old replica was freed")
            if (verdict := cluster.verdict) and verdict.outcome in ("idle", "no_metrics"):
                notes.append(f"{cluster.deployment.region}: {verdict.message}")
        phase, message = wait.phase if wait else "progressing", wait.message if wait else "taking the next step"
        message = "; ".join([message, *notes])
        weight = (
            rollout.canary.weight if rollout.held and rollout.canary else rollout.step.weight if rollout.step else 0
        )
    elif rollout.state is RolloutState.FAILED:
        baselines = record.releases.baselines
        left = [
            deployment.region
            for cluster, deployment in record.deployments.items()
            if deployment.assignment.revision(rollout.revision)
            and not (cluster in baselines and baselines[cluster].stable == rollout.revision)
        ]
        phase = "rolling_back" if left else "rolled_back"
        message = f"rolling back in {', '.join(left)}" if left else "rolled back in every region"
    elif rollout.state is RolloutState.COMPLETED:
        phase, message, weight = "completed", "serving in every region", 100
    else:
        phase, message = "superseded", "the item no longer asks for this revision"
    return RolloutStatus(
        revision=rollout.revision,
        phase=phase,
        step=rollout.step_number,
        weight=round(weight),
        wave=[rollout.clusters[cluster].region for cluster in rollout.wave],
        done=[rollout.clusters[cluster].region for cluster in rollout.clusters_in(ClusterPhase.DONE)],
        message=clip(message),
    )


def _setback(record: Endpoint) -> Failure | None:
    """Why the item's revision is not the one that serves."""
    blocked, override = record.releases.blocked, record.override
    if record.accepted.refusal or record.accepted.desired != "serve":
        return record.accepted.refusal
    if is_short_of_regions(record):
        reasons = (f"{one.region}: {one.reason}" for one in record.allocations.reasons if one.reason)
        return failure(Code.NO_CAPACITY, f"too few regions fit. {'; '.join(reasons)}")
    if blocked:
        revision = record.target if record.target and record.target in blocked else next(iter(blocked))
        return failure(blocked[revision].code, f"revision {revision} was rolled back: {blocked[revision].message}")
    if override and override.overrules_item:
        why = f"a command rolled back to {override.revision}; the item still asks for {override.item_revision}"
        return failure(Code.ABORTED, why)
    return None


def _summary(record: Endpoint, conditions: dict[str, RegionCondition], rollout: RolloutStatus | None) -> _Summary:
    accepted, earlier, updating = record.accepted, record.report.status, Situation.UPDATING
    if accepted.pending:
        return _Summary(updating.state, updating.trigger, _PENDING[accepted.pending])
    if setback := _setback(record):
        trigger = _FAILED_BY.get(setback.stage, Situation.FAILED.trigger)
        return _Summary(State.DEPLOY_FAILED, trigger, setback.message, setback)
    if not conditions and accepted.desired != "deleted":
        return _Summary(State.STOPPED, Situation.STOPPED.trigger, "nothing is deployed: target_regions is empty")
    worst = min((one.situation for one in conditions.values()), key=lambda one: one.rank, default=Situation.DELETED)
    regions = [region for region, one in conditions.items() if one.situation is worst]
    cause = next(filter(None, (conditions[region].cause for region in regions)), None)
    message = f"{worst.word} in {', '.join(regions)}" + (f": {cause.message}" if cause else "")
    if accepted.desired == "deleted":
        state = State.UNHEALTHY if worst is Situation.UNOBSERVED else State.UPDATING
        return _Summary(state, Trigger.DELETING, message, cause)
    if worst is Situation.FAILED and cause:
        return _Summary(worst.state, _FAILED_BY.get(cause.stage, worst.trigger), message, cause)
    if record.releases.active and rollout and worst.state is not State.UNHEALTHY and rollout.phase != "holding":
        return _Summary(updating.state, updating.trigger, f"rolling out {rollout.revision}: {rollout.message}", cause)
    trigger = worst.trigger
    if worst is Situation.RUNNING and earlier:
        same_write = earlier.state is State.HEALTHY and earlier.request_id == accepted.request_id
        trigger = earlier.trigger if same_write else _HEALTHY_AFTER.get(earlier.state, trigger)
    quiet = worst in (Situation.RUNNING, Situation.STOPPED)
    if quiet and not record.running and record.releases.stable not in (None, record.target):
        message += f"; revision {record.target} rolls out when there are replicas again"
    return _Summary(worst.state, trigger, message, cause)
