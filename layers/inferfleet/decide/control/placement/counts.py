"""Whether the autoscaler's count or the item's applies in a cluster.

The autoscaler's lasts through rollouts, moves, lost records and turning autoscaling off, until the user sets one.
"""

from inferfleet.decide.control import discovery
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.state.accepted import Intent
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.observation import Found
from inferfleet.model.state.placement import Allocation


def count_of(
    snapshot: Snapshot, record: Endpoint, intent: Intent, cluster: str, found: list[Found]
) -> tuple[int | None, int]:
    """The next `scaled` and `epoch` of the cluster's allocation."""
    region, earlier = snapshot.clusters[cluster].region, record.allocations.clusters.get(cluster)
    was, written = snapshot.record.accepted.intent, intent.written_replicas(region)
    new_epoch = next_epoch(snapshot, earlier)
    if found:
        return _remembered(intent, written, found), new_epoch
    if earlier is None or was is None:
        return carried_over(record, intent, region), new_epoch
    if written not in (None, was.written_replicas(region)):
        return None, new_epoch
    if (was.autoscaling, was.written_replicas(region)) != (intent.autoscaling, written):
        count = was.replicas_in(region, earlier.scaled, earlier.cover)
        # An autoscaler's count includes the cover, which comes on top of any other.
        count = count if intent.autoscaling else max(count - earlier.cover, 0)
        toggled = bool(was.autoscaling) != bool(intent.autoscaling)
        # With no autoscaler, nothing would wake it from zero.
        return count if count or intent.autoscaling else None, new_epoch if toggled else earlier.epoch
    deployment = record.deployments.get(cluster)
    observation = snapshot.observed(cluster, deployment).observation
    chosen = observation.scaled if observation and deployment and deployment.autoscale else None
    follows = chosen and chosen.epoch == earlier.epoch and record.accepted.desired == "serve"
    return chosen.count if chosen and follows and chosen.count != earlier.replicas else earlier.scaled, earlier.epoch


def next_epoch(snapshot: Snapshot, earlier: Allocation | None) -> int:
    return max(int(snapshot.now * 1000), earlier.epoch + 1 if earlier else 0)


def carried_over(record: Endpoint, intent: Intent, region: str) -> int | None:
    """A region keeps its count from cluster to cluster. A placed endpoint starts in a new one with its highest."""
    if home := record.allocations.homes.get(region):
        return record.allocations.clusters[home].scaled
    if evacuated := record.allocations.evacuated.get(region):
        return evacuated.scaled
    counts = (allocation.scaled or 0 for allocation in record.allocations.clusters.values())
    return max(counts, default=0) or None if intent.placement else None


def _remembered(intent: Intent, written: int | None, found: list[Found]) -> int | None:
    if scaled := max(found, key=lambda one: one.generation).scaled:
        stands = written in (None, scaled.written) and (scaled.replicas or intent.autoscaling)
        return scaled.replicas if stands else None
    if not intent.autoscaling:
        return None
    # A rollout splits the count over its revisions, while a held canary's pods come on top of it.
    held = {intent.canary.revision} - {discovery.promoted_of(found).assigned.revision} if intent.canary else set()
    counts = {one.assigned.revision: one.assigned.replicas for one in sorted(found, key=lambda one: one.generation)}
    return sum(count for revision, count in counts.items() if revision not in held) or None
