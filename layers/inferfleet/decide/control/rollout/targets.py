"""What each cluster should be running at the rollout's present step."""

import math
from typing import NamedTuple

from inferfleet.model.state.accepted import HeldCanary
from inferfleet.model.state.deployment import ClusterDeployment
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.rollout import ClusterPhase, RolloutState


class Target(NamedTuple):
    stable: str
    replicas: int
    batch: int = 1
    """How many replicas a rollout may add at once."""
    allow_downtime: bool = False
    canary: str | None = None
    weight: float = 0
    held: bool = False
    """The canary's pods come on top of `replicas`."""
    canary_replicas: int | None = None
    first_step: bool = False
    stranded: bool = False
    """The stable revision cannot start, so it keeps only the pods that are ready."""
    unchecked: str | None = None
    """The revision that gains no traffic, since it has yet to pass its checks."""

    @property
    def newest(self) -> str:
        return self.canary or self.stable

    def holding(self, held: HeldCanary) -> "Target":
        return self._replace(canary=held.revision, weight=held.weight, canary_replicas=held.replicas, held=True)


def has_leftovers(deployment: ClusterDeployment, *wanted: str) -> bool:
    """Whether an earlier rollout has left a failed revision, or one that is not among `wanted`."""
    return any(one.aborted or one.revision not in wanted for one in deployment.assignment.revisions)


def target_of(record: Endpoint, cluster: str, deployment: ClusterDeployment | None) -> Target | None:
    """None if the cluster is to run nothing: it is not wanted, or the stable revision cannot be rendered for it."""
    target, intent, rollout = _layout(record, cluster, deployment), record.accepted.intent, record.releases.active
    if target is None or intent is None:
        return None
    progress = rollout.clusters.get(cluster) if rollout else None
    checking = (
        progress.checking and target.newest == rollout.revision if rollout and progress else not record.releases.stable
    )
    # With no stable revision beside it, only the item's own checks can fail a revision.
    return target._replace(unchecked=target.newest) if checking and (target.canary or intent.policy.checks) else target


def _layout(record: Endpoint, cluster: str, deployment: ClusterDeployment | None) -> Target | None:
    intent, allocation, releases = record.accepted.intent, record.allocations.clusters.get(cluster), record.releases
    baseline, rollout = releases.baselines.get(cluster), releases.active
    # Until a revision has served somewhere there is nothing to protect, and the item's starts everywhere at once.
    serving = baseline.serving if baseline else None if releases.stable else record.target
    if intent is None or allocation is None or serving is None:
        return None
    progress = rollout.clusters.get(cluster) if rollout else None
    # A revision is not proven where it never starts, so a cluster that was autoscaled to zero wakes for its wave.
    replicas = allocation.replicas or int(bool(intent.autoscaling and progress and progress.in_wave))
    if rollout and deployment and deployment.room and deployment.room.rollout == rollout.id and not rollout.held:
        replicas = min(replicas, deployment.room.replicas)
    batch = max(math.ceil(replicas * (intent.batch_fraction or 0) - 1e-9), 1)
    target = Target(serving, replicas, batch, intent.policy.allow_downtime)
    if rollout is None or progress is None or deployment is None:
        return target
    if not progress.runs_revision:
        # After a stop only the new revision is loaded, unless it has to wait for a person.
        unhindered = rollout.state is RolloutState.RUNNING and (rollout.skip_steps or not intent.policy.asks_approval)
        starts_directly = unhindered and not rollout.held
        return target._replace(replicas=0) if deployment.scaled_to_zero and starts_directly else target
    promoting = progress.phase in (ClusterPhase.BAKING, ClusterPhase.DONE) and not rollout.held
    if serving == rollout.revision or (promoting and (progress.no_baseline or not replicas)):
        return target._replace(stable=rollout.revision)
    if has_leftovers(deployment, serving, rollout.revision) and not progress.stranded:
        # What an earlier rollout left is undone first, so that no third revision takes GPUs and target groups.
        return target
    if promoting:
        return target._replace(stable=rollout.revision)
    target = target._replace(stranded=progress.stranded and not rollout.held)
    if rollout.canary and (rollout.held or progress.phase is ClusterPhase.WAITING):
        return target.holding(rollout.canary)._replace(first_step=progress.in_wave)
    weight = max(rollout.steps[-1].weight, rollout.canary.weight if rollout.canary and progress.warm else 0)
    return target._replace(canary=rollout.revision, weight=weight, first_step=len(rollout.steps_of_wave) == 1)


def final_target(record: Endpoint, cluster: str) -> Target | None:
    """Where the cluster ends up if all goes well."""
    target, intent = target_of(record, cluster, record.deployments.get(cluster)), record.accepted.intent
    blocked = record.releases.blocked
    if target is None or intent is None or record.target is None or record.target in blocked:
        return target
    unchanged = record.has(cluster, record.target) or record.allocations.clusters[cluster].leaving
    revision = record.releases.baselines[cluster].stable if unchanged and record.releases.stable else record.target
    target = Target(revision, record.allocations.clusters[cluster].replicas, target.batch)
    return target.holding(intent.canary) if intent.canary and intent.canary.revision not in blocked else target
