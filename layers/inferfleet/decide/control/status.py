"""Derives `status` and `region_status`, and the events for what changed in them."""

from datetime import UTC, datetime

from inferfleet.decide.control.goals import goal_of, present_step, touched
from inferfleet.decide.control.placing import is_short_of_regions
from inferfleet.decide.control.rollout import gate, verdict_of
from inferfleet.decide.control.situation import RegionCondition, Situation, standing
from inferfleet.decide.control.world import ObservedState, World
from inferfleet.model.api.events import EventType
from inferfleet.model.api.status import CanaryStatus, Phase, RegionStatus, RolloutStatus, State, Status, Trigger
from inferfleet.model.failure import Code, Failure, clip, failure
from inferfleet.model.state.drift import Drift
from inferfleet.model.state.endpoint import ClusterDeployment, Endpoint, Rollout
from inferfleet.model.state.observation import Bill

# The trigger of a failed deployment, by the failure's stage.
_FAILED_BY = {
    "configuration": Trigger.INVALID_CONFIG,
    "apply": Trigger.INVALID_CONFIG,
    "analysis": Trigger.ANALYSIS_FAILED,
    "rollout": Trigger.CONFIG_UPDATE_COMPLETED,
    "cluster": Trigger.INTERNAL_ERROR,
}
# The trigger on becoming healthy, by the state before.
_HEALTHY_AFTER = {State.UPSCALING: Trigger.UPSCALE_COMPLETED, State.DOWNSCALING: Trigger.DOWNSCALE_COMPLETED}
SHOWN_FINDINGS = 5
_QUIET = (Situation.RUNNING, Situation.STOPPED)
_ENDED = ("completed", "rolling_back", "rolled_back", "superseded")


def _url(endpoint: Endpoint, region: str) -> str | None:
    assignment = endpoint.sites[region].assignment
    if assignment.promoted is None:
        return None
    if assignment.gateway and assignment.gateway.url:
        return assignment.gateway.url.rstrip("/") + assignment.path
    return f"http://{endpoint.name}.{endpoint.sites[region].namespace}.svc.cluster.local"


def _canary(site: ClusterDeployment, view: ObservedState) -> CanaryStatus | None:
    assignment = site.assignment
    others = [slot for slot in assignment.kept if slot.revision != assignment.promoted and slot.replicas]
    if not others or (others[-1].served and not others[-1].weight):
        return None
    slot, verdict = others[-1], verdict_of(site, view)
    ready = view.of(slot.revision).ready
    total = sum(view.of(one.revision).ready for one in assignment.kept)
    weight = slot.weight if assignment.gateway else 100 * ready / total if total else 0
    analysis = verdict.outcome if verdict else None
    return CanaryStatus(revision=slot.revision, weight=round(weight), replicas_ready=ready, analysis=analysis)


def _drift(region: str, site: ClusterDeployment, view: ObservedState, world: World) -> list[str]:
    drift = view.observation.drift if view.observation else Drift()
    for sighting in drift.recent:
        if sighting.at > site.drift_announced:
            world.announce(
                EventType.DRIFT, region=region, mode=site.assignment.drift.mode, **sighting.finding.model_dump()
            )
    site.drift_announced = max([site.drift_announced, *(sighting.at for sighting in drift.recent)])
    lines = [clip(str(finding), 300) for finding in drift.findings[:SHOWN_FINDINGS]]
    if lines and not drift.repair and site.assignment.drift.mode == "repair":
        until = datetime.fromtimestamp(drift.held_until, UTC).isoformat(timespec="seconds")
        lines.insert(
            0, f"{drift.findings[0].manager or 'a controller'} keeps undoing repairs; backing off until {until}"
        )
        if drift.held_until > site.fight_announced:
            site.fight_announced = drift.held_until
            world.announce(EventType.DRIFT_FIGHT, region=region, message=f"{lines[0]}: {lines[1]}")
    return lines


def _weights(endpoint: Endpoint, site: ClusterDeployment, view: ObservedState) -> str | None:
    pin = endpoint.pin(site.assignment.promoted)
    notes = [view.of(site.assignment.promoted).weights, view.observation.warming if view.observation else None]
    if pin:
        notes.insert(0, f"not pinned, and left to the engine: {pin.failure.message}" if pin.failure else pin.identity)
    return clip("; ".join(filter(None, notes)), 300) or None


def _scaling(site: ClusterDeployment, view: ObservedState) -> str | None:
    if site.autoscale is None:
        return None if site.scaled is None else f"kept at {site.scaled} from autoscaling, until replicas is changed"
    scaled = view.observation.scaled if view.observation else None
    return clip(scaled.reason, 300) if scaled and scaled.reason else None


def _region_status(endpoint: Endpoint, region: str, now: RegionCondition, world: World) -> RegionStatus:
    site, earlier = endpoint.sites[region], endpoint.region_status.get(region)
    view, goal = world.view(region, site), goal_of(endpoint, region)
    beside = site.assignment.revision(goal.canary) if goal and goal.held else None
    bill = view.observation.bill if view.observation else Bill()
    status = RegionStatus(
        region=region,
        state=now.situation.region_state,
        replicas_ready=sum(view.of(slot.revision).ready for slot in site.assignment.revisions if slot is not beside),
        replicas_desired=goal.replicas if goal else 0,
        last_sync=earlier.last_sync if earlier else "",
        error=now.cause.message if now.cause else None,
        endpoint_url=_url(endpoint, region),
        revision=site.assignment.promoted,
        canary=_canary(site, view),
        gpus=sum(bill.gpus.values()),
        instance_types=sorted(filter(None, bill.gpus)),
        cost_per_hour=bill.per_hour,
        weights=_weights(endpoint, site, view),
        scaling=_scaling(site, view),
        drift=_drift(region, site, view, world),
    )
    if status != earlier:
        status.last_sync = world.timestamp
    if earlier is None or earlier.state != status.state:
        previous = earlier.state if earlier else None
        world.announce(EventType.REGION_STATE, previous_state=previous, **status.model_dump(mode="json"))
    return status


def _notes(endpoint: Endpoint, rollout: Rollout, world: World) -> list[str]:
    notes = []
    for region in touched(endpoint, rollout):
        site = endpoint.sites[region]
        verdict = verdict_of(site, world.view(region, site))
        if site.tight:
            notes.append(f"{region} has no spare GPU, so one old replica was freed")
        if verdict and verdict.outcome in ("idle", "no_metrics"):
            notes.append(f"{region}: {verdict.message}")
    return notes


def _rollout_status(endpoint: Endpoint, world: World) -> RolloutStatus | None:
    rollout = endpoint.rollout
    if rollout is None:
        return None
    phase: Phase
    weight = 0.0
    if rollout.active:
        waiting, step = gate(endpoint, rollout, world), present_step(endpoint, rollout)
        phase, message = waiting.phase, "; ".join([waiting.message, *_notes(endpoint, rollout, world)])
        weight = step.weight if step else 100 if rollout.wave else 0
    elif rollout.outcome == "failed":
        left = [region for region, site in endpoint.sites.items() if site.assignment.revision(rollout.revision)]
        left = [region for region in left if endpoint.sites[region].good != rollout.revision]
        phase = "rolling_back" if left else "rolled_back"
        message = f"rolling back in {', '.join(left)}" if left else "rolled back in every region"
    elif rollout.outcome == "completed":
        phase, message, weight = "completed", "serving in every region", 100
    else:
        phase, message = "superseded", "the item no longer asks for this revision"
    return RolloutStatus(
        revision=rollout.revision,
        phase=phase,
        step=rollout.step,
        weight=round(weight),
        wave=rollout.wave,
        done=rollout.done,
        message=clip(message),
    )


def _setback(endpoint: Endpoint) -> Failure | None:
    """Why the item's revision is not the one that serves."""
    if endpoint.refusal or endpoint.desired != "serve":
        return endpoint.refusal
    if is_short_of_regions(endpoint):
        reasons = (f"{one.region}: {one.reason}" for one in endpoint.placement if one.reason)
        return failure(Code.NO_CAPACITY, f"too few regions fit. {'; '.join(reasons)}")
    if endpoint.failed:
        cause = endpoint.failed.failure
        return failure(cause.code, f"revision {endpoint.failed.revision} was rolled back: {cause.message}")
    if (override := endpoint.override) and override.rollback:
        why = f"a command rolled back to {override.revision}; the item still asks for {override.item_revision}"
        return failure(Code.ABORTED, why)
    return None


def _summary(
    endpoint: Endpoint, standings: dict[str, RegionCondition], rollout: RolloutStatus | None
) -> tuple[State, Trigger, str, Failure | None]:
    if endpoint.pinning:
        return Situation.UPDATING.state, Situation.UPDATING.trigger, "pinning model_source", None
    if setback := _setback(endpoint):
        return State.DEPLOY_FAILED, _FAILED_BY.get(setback.stage, Situation.FAILED.trigger), setback.message, setback
    if endpoint.placed:
        # A region that was left for being unreachable is cleaned up whenever it returns.
        standings = {
            r: one for r, one in standings.items() if r in endpoint.regions or one.situation is not Situation.UNOBSERVED
        }
    if not standings and endpoint.desired != "deleted":
        return State.STOPPED, Situation.STOPPED.trigger, "nothing is deployed: target_regions is empty", None
    worst = min((one.situation for one in standings.values()), key=lambda s: s.rank, default=Situation.DELETED)
    regions = [region for region, one in standings.items() if one.situation is worst]
    cause = next(filter(None, (standings[region].cause for region in regions)), None)
    message = f"{worst.word} in {', '.join(regions)}" + (f": {cause.message}" if cause else "")
    if endpoint.desired == "deleted":
        return State.UNHEALTHY if worst is Situation.UNOBSERVED else State.UPDATING, Trigger.DELETING, message, cause
    if worst is Situation.FAILED and cause:
        return worst.state, _FAILED_BY.get(cause.stage, worst.trigger), message, cause
    if endpoint.active_rollout and rollout and worst.state is not State.UNHEALTHY and rollout.phase != "holding":
        message = f"rolling out {rollout.revision}: {rollout.message}"
        return Situation.UPDATING.state, Situation.UPDATING.trigger, message, cause
    trigger, earlier = worst.trigger, endpoint.status
    if worst is Situation.RUNNING and earlier:
        same_write = earlier.state is State.HEALTHY and earlier.request_id == endpoint.request_id
        trigger = earlier.trigger if same_write else _HEALTHY_AFTER.get(earlier.state, trigger)
    if worst in _QUIET and not endpoint.running and endpoint.good not in (None, endpoint.target):
        message += f"; revision {endpoint.target} rolls out when there are replicas again"
    return worst.state, trigger, message, cause


def derive_status(endpoint: Endpoint, world: World) -> None:
    standings = {
        region: standing(endpoint, goal_of(endpoint, region), site, world.view(region, site))
        for region, site in endpoint.sites.items()
    }
    endpoint.region_status = {region: _region_status(endpoint, region, now, world) for region, now in standings.items()}
    rollout = _rollout_status(endpoint, world)
    state, trigger, message, cause = _summary(endpoint, standings, rollout)
    if (pin := endpoint.pin(endpoint.target)) and pin.failure:
        message += "; model_source could not be pinned, and is left to the engine"
    if drifted := next((one for one in endpoint.region_status.values() if one.drift), None):
        message += f"; drift in {drifted.region}: {drifted.drift[0]}"
    earlier = endpoint.status
    endpoint.status = status = Status(
        state=state,
        trigger=trigger,
        message=clip(message, 2000),
        request_id=endpoint.request_id,
        revision=endpoint.good or endpoint.target,
        rollout=rollout,
        failure=cause,
        command=endpoint.command,
        placement=endpoint.placement,
    )
    if earlier is None or (earlier.state, earlier.trigger) != (state, trigger):
        detail = status.model_dump(mode="json", exclude={"rollout", "command", "placement"})
        previous = earlier.state if earlier else None
        world.announce(EventType.ENDPOINT_STATE, previous_state=previous, state_number=state.number, **detail)
    before = earlier.rollout if earlier else None
    if rollout and (not before or _position(before) != _position(rollout)):
        if before and before.revision != rollout.revision and before.phase not in _ENDED:
            ended = before.model_copy(update={"phase": "superseded", "message": f"superseded by {rollout.revision}"})
            world.announce(EventType.ROLLOUT, **ended.model_dump(mode="json"))
        world.announce(EventType.ROLLOUT, **rollout.model_dump(mode="json"))


def _position(rollout: RolloutStatus) -> tuple[str, str, int]:
    return rollout.revision, rollout.phase, rollout.step
