"""What placement knows of each cluster, and of the endpoint in it."""

from typing import NamedTuple

from inferfleet.decide.control import discovery
from inferfleet.decide.control.claims import gateway_for
from inferfleet.decide.control.placement.counts import carried_over
from inferfleet.decide.control.placement.need import Need, need_of
from inferfleet.decide.control.placement.ranking import Candidate
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.api.spec import Spec
from inferfleet.model.failure import NO_ROOM, Code, FailureError
from inferfleet.model.state import keys
from inferfleet.model.state.accepted import Intent
from inferfleet.model.state.cluster import DRAINING, EVACUATING, ClusterSummary
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.inventory import Health
from inferfleet.model.state.pins import Pin


def summary(snapshot: Snapshot, cluster: str) -> ClusterSummary:
    condition, settings = snapshot.clusters[cluster], snapshot.settings.clusters[cluster]
    order, heartbeat = snapshot.order(cluster), condition.heartbeat
    counted = snapshot.get(keys.inventory(cluster))
    health: Health = "ready"
    if order in (DRAINING, EVACUATING):
        health = "draining"
    elif heartbeat is None or heartbeat.at is None:
        health = "unknown"
    elif condition.is_silent(snapshot.now):
        health = "unavailable"
    elif heartbeat.failure:
        health = "degraded"
    return ClusterSummary(
        id=cluster,
        region=condition.region,
        name=settings.name,
        health=health,
        order=order,
        enabled=settings.enabled and order is None,
        tags=settings.tags,
        gpu_limit=settings.gpu_limit,
        gpus_assigned=(heartbeat.gpus if heartbeat else 0) + snapshot.get_or_empty(keys.gpus(cluster)).gpus,
        message=heartbeat.failure.message if heartbeat and heartbeat.failure else None,
        inventory=counted.inventory if counted else None,
    )


class Workload(NamedTuple):
    """The revision that clusters are looked for."""

    intent: Intent
    spec: Spec
    pin: Pin | None

    @classmethod
    def of(cls, snapshot: Snapshot, record: Endpoint, intent: Intent, revision: str) -> "Workload":
        described = revision if record.accepted.revisions[revision].renderable else intent.revision
        counts = [key for id in snapshot.clusters for key in (keys.inventory(id), keys.gpus(id))]
        snapshot.require([keys.revision(record.name, described), *counts])
        return cls(intent, Spec.model_validate(snapshot.revision(described).spec), record.accepted.pin(revision))

    def need(self, region: str, replicas: int) -> Need:
        return need_of(
            self.spec.in_region(region),
            replicas,
            on_demand_base=self.intent.on_demand_base,
            pods_per_replica=self.spec.gang.size if self.spec.gang else 1,
            max_pods_per_node=self.spec.max_replicas_per_node,
            model_bytes=self.pin.size if self.pin else None,
        )


def obstacle(snapshot: Snapshot, workload: Workload, cluster: str) -> str | None:
    """Why the endpoint cannot run in the cluster, whatever GPUs that has."""
    if workload.spec.model_path and not snapshot.settings.clusters[cluster].model_claim:
        return "it has no model_claim"
    try:
        gateway_for(snapshot, cluster)
    except FailureError:
        return "its load balancers are full"
    return None


def serves(snapshot: Snapshot, record: Endpoint, cluster: str, replicas: int) -> bool:
    """Whether this many replicas there are seen to take requests."""
    deployment = record.deployments.get(cluster)
    observed = snapshot.observed(cluster, deployment)
    taking = [one for one in deployment.assignment.kept if one.weight and not one.withheld] if deployment else []
    return bool(taking) and observed.in_force and sum(observed.of(one.revision).ready for one in taking) >= replicas


def unschedulable_since(snapshot: Snapshot, record: Endpoint, cluster: str) -> float | None:
    """Since when the endpoint has lacked nodes there for its minimum of replicas."""
    deployment, allocation = record.deployments.get(cluster), record.allocations.clusters.get(cluster)
    if deployment is None or allocation is None or record.accepted.intent is None:
        return None
    observed, autoscaling = snapshot.observed(cluster, deployment), record.accepted.intent.autoscaling
    problem = observed.of(deployment.assignment.promoted).problem
    if problem is None or problem.failure.code not in (*NO_ROOM, Code.GANG_INCOMPLETE):
        return None
    least = min(allocation.replicas, max(autoscaling.min_replicas, 1)) if autoscaling else allocation.replicas
    return problem.since if observed.ready < least else None


def candidate(snapshot: Snapshot, record: Endpoint, workload: Workload, cluster: str) -> Candidate:
    known, condition, pin = summary(snapshot, cluster), snapshot.clusters[cluster], workload.pin
    counted, own = snapshot.get(keys.inventory(cluster)), record.footprint.holdings.get(cluster)
    others = snapshot.get_or_empty(keys.gpus(cluster)).adjusted([], [own], since=counted.at if counted else 0)
    reserved = [one.use for one in others.uses]
    committed = known.gpus_assigned - (own.gpus if own else 0) - sum(use.pods * use.gpus_per_pod for use in reserved)
    cached = [*(condition.heartbeat.cached if condition.heartbeat else ()), *(counted.mirrored if counted else ())]
    deployment, allocation = record.deployments.get(cluster), record.allocations.clusters.get(cluster)
    observed = snapshot.observed(cluster, deployment)
    ready = bool(deployment and allocation and observed.routed and observed.ready >= allocation.replicas)
    stopped = bool(deployment and deployment.scaled_to_zero)
    # A restored table has old heartbeats, so the wait before a failover runs from when the silence was noticed.
    noticed = (allocation.unreachable_since if allocation else None) or snapshot.now
    region, allocations = condition.region, record.allocations
    scaled = allocation.scaled if allocation else carried_over(record, workload.intent, region)
    cover = allocations.clusters[allocations.homes[region]].cover if region in allocations.homes else 0
    # Other regions serve for one that is evacuated.
    ready |= region in allocations.evacuated
    return Candidate(
        region=region,
        inventory=known.inventory,
        health=known.health,
        health_since=max(condition.swept_at, noticed - condition.patience),
        enabled=known.enabled,
        tags=known.tags,
        gpu_limit=known.gpu_limit,
        committed_gpus=max(committed, 0),
        reserved=reserved,
        need=workload.need(region, workload.intent.replicas_in(region, scaled, cover)),
        weights_cached=bool(pin and pin.identity in cached),
        serving=ready or (stopped and observed.routed) or bool(discovery.found_in(snapshot, cluster)),
        stopped=stopped and not discovery.found_in(snapshot, cluster),
        unschedulable_since=unschedulable_since(snapshot, record, cluster),
    )
