"""What a cluster is asked to check."""

from inferfleet.decide.control.rollout.targets import Target
from inferfleet.model.names import digest
from inferfleet.model.state.checks import CheckPolicy, CheckRun
from inferfleet.model.state.deployment import ClusterDeployment
from inferfleet.model.state.endpoint import Endpoint


def check_run(record: Endpoint, cluster: str, deployment: ClusterDeployment, target: Target | None) -> CheckRun | None:
    intent, rollout = record.accepted.intent, record.releases.active
    if intent is None or target is None:
        return None
    progress = rollout.clusters.get(cluster) if rollout else None
    if rollout:
        due = progress is not None and progress.checking and target.newest == rollout.revision
    else:
        due = bool(target.unchecked) or (target.newest == record.releases.unchecked and cluster == _reporter(record))
    assigned = deployment.assignment.revision(target.newest) if due else None
    if assigned is None or not assigned.replicas:
        return None
    policy = CheckPolicy.of(intent.policy)
    # Where the stable revision cannot start, what an earlier rollout left is what serves.
    others = [one for one in deployment.assignment.kept if one is not assigned and target.canary]
    stable = max(others, key=lambda one: one.weight).revision if others else None
    id = digest([rollout.id if rollout else "", assigned.revision, stable, policy.model_dump(exclude_defaults=True)])
    return CheckRun(id=id, candidate=assigned.revision, stable=stable, policy=policy)


def _reporter(record: Endpoint) -> str | None:
    """A first revision is the same everywhere, so one cluster's report on it is enough."""
    return next((cluster for cluster, one in record.allocations.clusters.items() if one.replicas), None)
