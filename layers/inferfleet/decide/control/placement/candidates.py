"""What placement knows of each cluster, and of the endpoint in it."""

from inferfleet.decide.control import discovery
from inferfleet.decide.control.placement.counts import carried_over
from inferfleet.decide.control.placement.need import Need, need_of
from inferfleet.decide.control.placement.ranking import Candidate
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.api.spec import Spec
from inferfleet.model.failure import NO_ROOM, Code
from inferfleet.model.state import keys
from inferfleet.model.state.accepted import Intent
from inferfleet.model.state.cluster import CORDONED, DRAINING, ClusterSummary
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.inventory import Health
from inferfleet.model.state.pins import Pin


def summary(snapshot: Snapshot, cluster: str) -> ClusterSummary:
    condition, settings = snapshot.clusters[cluster], snapshot.settings.clusters[cluster]
    order, heartbeat = snapshot.get_or_empty(keys.ORDERS).holders.get(cluster), condition.heartbeat
    counted = snapshot.get(keys.inventory(cluster))
    health: Health = "ready"
    if order == DRAINING:
        health = "draining"
    elif heartbeat is None or heartbeat.at is None:
        health = "unknown"
    elif condition.is_silent(snapshot.now):
        health = "unavailable"
    elif heartbeat.failure:
        health = "degraded"
    return ClusterSummary(
        region=condition.region,
        name=settings.name,
        health=health,
        enabled=settings.enabled and order not in (CORDONED, DRAINING),
        tags=settings.tags,
        gpu_limit=settings.gpu_limit,
        gpus_assigned=(heartbeat.gpus if heartbeat else 0) + snapshot.get_or_empty(keys.gpus(cluster)).gpus,
        message=heartbeat.failure.message if heartbeat and heartbeat.failure else None,
        inventory=counted.inventory if counted else None,
    )


def need_in(region: str, intent: Intent, spec: Spec, pin: Pin | None, scaled: int | None) -> Need:
    return need_of(
        spec.in_region(region),
        intent.replicas_in(region, scaled),
        on_demand_base=intent.on_demand_base,
        pods_per_replica=spec.gang.size if spec.gang else 1,
        max_pods_per_node=spec.max_replicas_per_node,
        model_bytes=pin.size if pin else None,
    )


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


def candidate(
    snapshot: Snapshot, record: Endpoint, intent: Intent, spec: Spec, pin: Pin | None, cluster: str
) -> Candidate:
    known, condition = summary(snapshot, cluster), snapshot.clusters[cluster]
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
    return Candidate(
        region=condition.region,
        inventory=known.inventory,
        health=known.health,
        health_since=max(condition.swept_at, noticed - condition.patience),
        enabled=known.enabled,
        tags=known.tags,
        gpu_limit=known.gpu_limit,
        committed_gpus=max(committed, 0),
        reserved=reserved,
        need=need_in(
            condition.region, intent, spec, pin, allocation.scaled if allocation else carried_over(record, intent)
        ),
        weights_cached=bool(pin and pin.identity in cached),
        serving=ready or (stopped and observed.routed) or bool(discovery.found_in(snapshot, cluster)),
        stopped=stopped and not discovery.found_in(snapshot, cluster),
        unschedulable_since=unschedulable_since(snapshot, record, cluster),
    )
