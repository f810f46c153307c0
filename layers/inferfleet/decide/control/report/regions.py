"""A region's entry in `region_status`."""

from datetime import UTC, datetime

from inferfleet.decide.control.observed import ObservedState
from inferfleet.decide.control.report.conditions import RegionCondition
from inferfleet.decide.control.rollout.checks import status_of
from inferfleet.decide.control.rollout.gate import verdict_of
from inferfleet.decide.control.rollout.targets import target_of
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.api.settings import Settings
from inferfleet.model.api.status import CanaryStatus, CheckStatus, RegionStatus
from inferfleet.model.failure import clip
from inferfleet.model.names import ROUTER
from inferfleet.model.state.deployment import ClusterDeployment
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.observation import Observation
from inferfleet.model.state.placement import Allocation

SHOWN_FINDINGS = 5
_NOTHING = Observation(generation=0, applied=False)


def region_status(
    snapshot: Snapshot, record: Endpoint, clusters: list[str], condition: RegionCondition
) -> RegionStatus:
    """Of two clusters, it describes the one that is being left for as long as that serves."""
    allocated = record.allocations.clusters

    def rank(id: str) -> tuple[bool, bool]:
        seen = snapshot.observed(id, record.deployments[id]).unreachable is None
        return id in allocated and (seen or not allocated[id].leaving), id in allocated and allocated[id].leaving

    cluster = max(clusters, key=rank)
    deployment = record.deployments[cluster]
    home, target = record.allocations.homes.get(deployment.region), target_of(record, cluster, deployment)
    observed = snapshot.observed(cluster, deployment)
    assignment, observation = deployment.assignment, observed.observation or _NOTHING
    held = target.canary if target and target.held else None
    status = RegionStatus(
        region=deployment.region,
        cluster=cluster,
        moving_to=None if home == cluster else home,
        state=condition.situation.region_state,
        replicas_ready=sum(observed.of(one.revision).ready for one in assignment.revisions if one.revision != held),
        replicas_desired=target.replicas if target else 0,
        last_sync="",
        error=condition.cause.message if condition.cause else None,
        code=condition.cause.code if condition.cause else None,
        stale=observed.unreachable is not None,
        endpoint_url=_url(snapshot.settings, deployment),
        revision=assignment.promoted,
        canary=_canary(deployment, observed),
        checks=_checks(record, deployment, observed),
        gpus=sum(observation.bill.gpus.values()),
        instance_types=sorted(filter(None, observation.bill.gpus)),
        cost_per_hour=observation.bill.per_hour,
        weights=_weights(record, assignment.promoted, observation),
        scaling=_scaling(deployment, observation) or _cover(allocated.get(cluster)),
        drift=drift_lines(deployment, observation),
        drifted_at=_time(observation.drift.recent[-1].at) if observation.drift.recent else None,
    )
    return _stamped(snapshot, record, status)


def evacuated_status(snapshot: Snapshot, record: Endpoint, region: str) -> RegionStatus:
    takers = ", ".join(record.allocations.evacuated[region].covered_by)
    status = RegionStatus(
        region=region,
        state="stopped",
        replicas_ready=0,
        replicas_desired=0,
        last_sync="",
        error=f"evacuated to {takers}, until `inferfleet cluster uncordon`",
        endpoint_url=None,
        revision=None,
    )
    return _stamped(snapshot, record, status)


def _stamped(snapshot: Snapshot, record: Endpoint, status: RegionStatus) -> RegionStatus:
    earlier = record.report.region_status.get(status.region)
    if earlier and vars(earlier) == vars(status) | {"last_sync": earlier.last_sync}:
        return earlier
    return status.model_copy(update={"last_sync": snapshot.timestamp})


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _url(settings: Settings, deployment: ClusterDeployment) -> str | None:
    assignment = deployment.assignment
    if assignment.promoted is None:
        return None
    if assignment.gateway and assignment.gateway.url:
        return assignment.gateway.url.rstrip("/") + assignment.path
    if assignment.through_router:
        return f"http://{ROUTER}.{settings.router_namespace}.svc.cluster.local{assignment.path}"
    return f"http://{assignment.endpoint}.{deployment.namespace}.svc.cluster.local"


def _canary(deployment: ClusterDeployment, observed: ObservedState) -> CanaryStatus | None:
    assignment = deployment.assignment
    others = [one for one in assignment.revisions if one.revision != assignment.promoted and one.replicas]
    if not others or (others[-1].served and not others[-1].weight):
        return None
    canary, verdict = others[-1], verdict_of(deployment, observed)
    ready = observed.of(canary.revision).ready
    weight = canary.weight if assignment.splits_by_weight else 100 * ready / observed.ready if ready else 0
    analysis = verdict.outcome if verdict else None
    return CanaryStatus(revision=canary.revision, weight=round(weight), replicas_ready=ready, analysis=analysis)


def _checks(record: Endpoint, deployment: ClusterDeployment, observed: ObservedState) -> CheckStatus | None:
    """A run that holds nothing up is shown only when it is over, which saves a write."""
    run = deployment.check_run
    if run and not run.only_reports and (present := status_of(deployment, observed)):
        return present
    past = (entry.checks.get(deployment.region) for entry in reversed(record.releases.history))
    return next(filter(None, past), None)


def _weights(record: Endpoint, promoted: str | None, observation: Observation) -> str | None:
    notes = [observation.of(promoted).weights, observation.warming]
    if pin := record.accepted.pin(promoted):
        notes.insert(0, f"not pinned, and left to the engine: {pin.failure.message}" if pin.failure else pin.identity)
    return clip("; ".join(filter(None, notes)), 300) or None


def _scaling(deployment: ClusterDeployment, observation: Observation) -> str | None:
    if deployment.autoscale is None:
        kept = deployment.assignment.scaled
        return f"kept at {kept.replicas} from autoscaling, until replicas is changed" if kept else None
    return clip(observation.scaled.reason, 300) if observation.scaled and observation.scaled.reason else None


def _cover(allocation: Allocation | None) -> str | None:
    return f"{allocation.cover} of the replicas are for other regions" if allocation and allocation.cover else None


def is_backing_off(deployment: ClusterDeployment, observation: Observation) -> bool:
    drift = observation.drift
    return bool(drift.findings) and not drift.repair and deployment.assignment.drift.mode == "repair"


def drift_lines(deployment: ClusterDeployment, observation: Observation) -> list[str]:
    drift = observation.drift
    lines = [clip(str(finding), 300) for finding in drift.findings[:SHOWN_FINDINGS]]
    if is_backing_off(deployment, observation):
        manager = drift.findings[0].manager or "a controller"
        lines.insert(0, f"{manager} keeps undoing repairs; backing off until {_time(drift.held_until)}")
    return lines
