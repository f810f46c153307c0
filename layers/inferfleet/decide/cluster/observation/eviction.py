"""Notices that a drain is waiting for a lone replica, which its disruption budget does not let go."""

from collections.abc import Collection, Mapping

from inferfleet.decide.cluster.live import is_terminating
from inferfleet.decide.cluster.objects.budget import expected_replicas
from inferfleet.model.base import Json
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.observation import PendingEviction, RevisionStatus

# Karpenter (from v1, and before it) and Cluster Autoscaler taint a node that they drain, and do not cordon it.
_DRAIN_TAINTS = ("karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler")


def is_draining(node: Json) -> bool:
    spec = node.get("spec", {})
    return bool(spec.get("unschedulable")) or any(taint["key"] in _DRAIN_TAINTS for taint in spec.get("taints", []))


def pending_eviction(
    work: Work,
    pods: Mapping[str, list[Json]],
    revisions: Mapping[str, RevisionStatus],
    draining_nodes: Collection[str],
    before: PendingEviction | None,
    now: float,
) -> PendingEviction | None:
    if not (draining_nodes or before):
        return None
    expected = expected_replicas(work)
    for assigned in work.assignment.kept:
        rendering = work.renderings[assigned.revision]
        if expected[rendering.namespace].replicas != 1 or assigned.replicas <= assigned.lost:
            continue
        since = before.since if before else now
        overdue = now - since >= work.assignment.surge_wait_seconds + rendering.startup_seconds
        nodes = (pod["spec"].get("nodeName") for pod in pods.get(assigned.revision, []) if not is_terminating(pod))
        # A gang's standby is its last group, which is the one that goes, so it stays until the first serves again.
        ready = [index for indexes in revisions[assigned.revision].ready_groups.values() for index in indexes]
        covering = before and assigned.standby and not overdue and ready == [1]
        if covering or any(node in draining_nodes for node in nodes):
            return PendingEviction(since=since, overdue=overdue)
    return None
