"""Takes each cluster one step towards its target, and says which clusters have to hear of it."""

from collections.abc import Mapping
from typing import NamedTuple

from inferfleet.decide.control import discovery
from inferfleet.decide.control.assign import generations
from inferfleet.decide.control.assign.analysis import analysis_run
from inferfleet.decide.control.assign.checks import check_run
from inferfleet.decide.control.assign.router import with_router
from inferfleet.decide.control.assign.shift import Draft, shift
from inferfleet.decide.control.assign.shortage import with_shortage
from inferfleet.decide.control.assign.work import Renderer
from inferfleet.decide.control.assign.workloads import laid_out, lost_replicas
from inferfleet.decide.control.observed import ObservedState
from inferfleet.decide.control.rollout.gate import next_wave
from inferfleet.decide.control.rollout.shares import has_arrived
from inferfleet.decide.control.rollout.targets import Target, target_of
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.failure import Code
from inferfleet.model.state.assignment import Assignment, Autoscale, RevisionAssignment, ScaledCount, Work
from inferfleet.model.state.base import Stored
from inferfleet.model.state.deployment import Change, ClusterDeployment
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.keys import Key


class Assigning(NamedTuple):
    deployments: dict[str, ClusterDeployment]
    work: dict[str, Work]
    """For the clusters that have to be told something new."""
    rows: Mapping[Key[Stored], Stored]
    """The revisions that were rendered for a further cluster."""


def assign(snapshot: Snapshot, record: Endpoint, probes: set[str]) -> Assigning:
    renderer, deployments, work = Renderer(snapshot, record), {}, {}
    for cluster in dict.fromkeys([*record.deployments, *record.allocations.clusters, *sorted(probes)]):
        if is_abandoned(snapshot, record, cluster):
            continue
        before = record.deployments.get(cluster)
        deployments[cluster] = after = _next(snapshot, record, cluster, before, renderer)
        placement_toggled = snapshot.record.allocations.reserves_in(cluster) != record.allocations.reserves_in(cluster)
        if before is None or placement_toggled or before.unsent or _instructions(before) != _instructions(after):
            # An older stack's sweeps would end at the first record that they cannot read.
            deployments[cluster] = after.but(unsent=snapshot.clusters[cluster].older)
            if not snapshot.clusters[cluster].older:
                work[cluster] = renderer.work(cluster, after)
    leaving = [cluster for cluster in deployments if cluster not in record.allocations.clusters]
    done = [cluster for cluster in leaving if _is_done(snapshot, record, cluster, deployments[cluster])]
    # While an endpoint is being deleted, its finished regions stay on the item as `deleted`.
    if record.accepted.desired != "deleted" or done == leaving:
        deployments = {cluster: deployment for cluster, deployment in deployments.items() if cluster not in done}
    return Assigning(
        deployments, {cluster: one for cluster, one in work.items() if cluster in deployments}, renderer.rows
    )


def is_abandoned(snapshot: Snapshot, record: Endpoint, cluster: str) -> bool:
    """Whether a cluster is given up with whatever still runs in it."""
    condition = snapshot.clusters.get(cluster)
    return condition is None or (
        condition.region in record.accepted.abandoned and cluster not in record.allocations.clusters
    )


def _instructions(deployment: ClusterDeployment) -> object:
    return deployment.assignment, deployment.check_run, deployment.analysis_run, deployment.autoscale


def _is_done(snapshot: Snapshot, record: Endpoint, cluster: str, deployment: ClusterDeployment) -> bool:
    if not deployment.assignment.revisions and snapshot.observed(cluster, deployment).current:
        return True
    # A cluster that could not answer a probe lists the objects as orphans when it can, and is probed again then.
    given_up = deployment.probe and record.accepted.intent is not None and cluster in record.deployments
    return given_up and discovery.has_answered(snapshot, cluster) and not discovery.found_in(snapshot, cluster)


def _next(
    snapshot: Snapshot, record: Endpoint, cluster: str, before: ClusterDeployment | None, renderer: Renderer
) -> ClusterDeployment:
    deployment = before or ClusterDeployment(
        region=snapshot.clusters[cluster].region,
        since=snapshot.now,
        assignment=Assignment(endpoint=record.name),
        probe=True,
    )
    stored, observed = deployment.assignment, snapshot.observed(cluster, before)
    if found := discovery.to_adopt(snapshot, record, cluster):
        deployment = deployment.but(assignment=generations.adopted(stored, found), scaled_to_zero=False)
    elif before and discovery.found_in(snapshot, cluster):
        return before
    if found or cluster in record.allocations.clusters or record.accepted.desired != "serve":
        deployment = deployment.but(probe=False)
    deployment = _with_allocation(snapshot, record, cluster, deployment)
    if target := target_of(record, cluster, deployment):
        deployment = deployment.but(assignment=generations.taken_back(deployment.assignment, record, observed))
        still_stopped = deployment.scaled_to_zero and record.allocations.clusters[cluster].replicas > 0
        deployment = deployment.but(scaled_to_zero=not target.replicas and (still_stopped or not record.running))
        deployment = with_shortage(deployment, target, observed, record.releases.active)
    assignment = _shifted(record, cluster, deployment, target, observed, renderer)
    assignment = with_router(record, cluster, deployment.assignment, assignment, observed)
    catching_up = deployment.unsent and not snapshot.clusters[cluster].older
    if (
        before is None
        or catching_up
        or assignment != stored
        or generations.needs_new_generation(snapshot, cluster, stored, observed)
    ):
        assignment = generations.issued(snapshot, cluster, assignment, stored, observed)
    promoted = assignment.promoted if assignment.promoted != stored.promoted else None
    deployment = deployment.but(
        assignment=stored if assignment.generation == stored.generation else assignment,
        first_generation=deployment.first_generation or assignment.generation,
        confirmed=stored.generation if observed.current else deployment.confirmed,
        namespace=snapshot.revision(promoted).namespace if promoted else deployment.namespace,
        shortage=deployment.shortage if target and len(assignment.revisions) > 1 else None,
        autoscale=_autoscale(record, cluster, deployment),
    )
    observed = snapshot.observed(cluster, deployment)
    arrived = target is not None and has_arrived(target, deployment, observed)
    settled = target is not None and _is_settled(target, assignment, observed, arrived=arrived)
    updated = assignment is not stored and _layout(assignment) != _layout(stored)
    return deployment.but(
        change=None if settled else deployment.change or ("update" if updated else None),
        check_run=check_run(record, cluster, deployment, target),
        analysis_run=analysis_run(snapshot, record, cluster, deployment, arrived=arrived),
    )


def _with_allocation(
    snapshot: Snapshot, record: Endpoint, cluster: str, deployment: ClusterDeployment
) -> ClusterDeployment:
    """Passes on what the item and the place phase ask of the cluster, apart from revisions and their replicas."""
    intent, allocation = record.accepted.intent, record.allocations.clusters.get(cluster)
    if intent is None or allocation is None:
        return deployment
    written, scaled = intent.written_replicas(allocation.region), allocation.scaled
    assignment = deployment.assignment.but(
        path=intent.path,
        labels=intent.labels,
        gateway=allocation.gateway,
        drift=intent.drift,
        max_restarts=intent.max_restarts,
        surge_wait_seconds=intent.policy.surge_wait_seconds,
        scaled=None if scaled is None else ScaledCount(replicas=scaled, written=written),
    )
    return deployment.but(assignment=assignment, change=_change(snapshot.record, record, cluster, deployment.change))


def _change(before: Endpoint, record: Endpoint, cluster: str, under_way: Change | None) -> Change | None:
    earlier, allocation = before.allocations.clusters.get(cluster), record.allocations.clusters[cluster]
    if earlier is None or before.accepted.desired != record.accepted.desired:
        return "create" if earlier is None or record.accepted.desired == "serve" else "down"
    if earlier.replicas == allocation.replicas:
        return under_way
    grows = allocation.replicas > earlier.replicas
    if before.accepted.intent == record.accepted.intent and earlier.cover == allocation.cover:
        return ("auto_up" if grows else "auto_down") if under_way in (None, "auto_up", "auto_down") else under_way
    return under_way if under_way in ("create", "update") else "up" if grows else "down"


def _shifted(
    record: Endpoint,
    cluster: str,
    deployment: ClusterDeployment,
    target: Target | None,
    observed: ObservedState,
    renderer: Renderer,
) -> Assignment:
    assignment, intent = deployment.assignment, record.accepted.intent
    drafts, promoted = shift(deployment, target, observed, _just_failed(renderer.snapshot.record, record))
    earlier = {
        draft.revision: assignment.revision(draft.revision) or RevisionAssignment(revision=draft.revision)
        for draft in drafts
    }
    lost = {draft.revision: lost_replicas(earlier[draft.revision], draft, observed) for draft in drafts}
    lone = sum(draft.replicas for draft in drafts) - sum(lost.values()) == 1
    eviction = observed.observation.eviction if observed.observation and lone else None

    def complete(draft: Draft) -> RevisionAssignment:
        if draft.removing or target is None or intent is None:
            return RevisionAssignment(revision=draft.revision, removing=True, aborted=draft.aborted)
        assigned = earlier[draft.revision].but(
            **{name: getattr(draft, name) for name in Draft.__slots__},
            lost=lost[draft.revision],
            standby=int(eviction is not None and draft.replicas > lost[draft.revision]),
            cover=record.allocations.clusters[cluster].cover,
            config=record.accepted.revisions[draft.revision].config,
        )
        if assigned.gpus is None:
            rendering = renderer.rendering(draft.revision, cluster)
            assigned = assigned.but(gpus=rendering.gpus, mixed=rendering.spot is not None)
        outgoing = draft.revision != target.newest and not target.held
        # With no spare GPU, the on-demand node is what the new revision is waiting for.
        base = 0 if outgoing and deployment.shortage else intent.on_demand_base
        return laid_out(assigned, observed.of(draft.revision), base, outgoing=outgoing)

    return assignment.but(
        revisions=[complete(draft) for draft in drafts],
        promoted=promoted,
        evictable=eviction is not None and eviction.overdue,
        warming=_warming(renderer.snapshot, record, cluster, drafts),
    )


def _just_failed(before: Endpoint, record: Endpoint) -> str | None:
    """The revision that is to be cut from traffic now. One that a person aborted is drained instead."""
    was, releases = before.releases.active, record.releases
    cause = releases.blocked.get(was.revision) if was and releases.outcome(was.revision) == "failed" else None
    return was.revision if was and cause and cause.code is not Code.ABORTED else None


def _warming(snapshot: Snapshot, record: Endpoint, cluster: str, drafts: list[Draft]) -> str | None:
    rollout = record.releases.active
    pin = record.accepted.pin(rollout.revision) if rollout and rollout.wave else None
    if not (rollout and pin and pin.identity and snapshot.settings.clusters[cluster].model_claim):
        return None
    there = any(draft.revision == rollout.revision for draft in drafts)
    return rollout.revision if cluster in next_wave(record, rollout) and not there else None


def _autoscale(record: Endpoint, cluster: str, deployment: ClusterDeployment) -> Autoscale | None:
    intent, allocation = record.accepted.intent, record.allocations.clusters.get(cluster)
    if not (intent and intent.autoscaling and allocation and record.running) or deployment.scaled_to_zero:
        return None
    counts = allocation.model_dump(include={"epoch", "floor", "cover"})
    return Autoscale(policy=intent.autoscaling, count=allocation.replicas, **counts)


def _layout(assignment: Assignment) -> object:
    """What a user would call a change, as opposed to our own bookkeeping."""
    revisions = [(one.revision, one.replicas, one.weight, one.removing, one.config) for one in assignment.revisions]
    return revisions, assignment.path, assignment.labels, assignment.gateway, assignment.router


def _is_settled(target: Target, assignment: Assignment, observed: ObservedState, *, arrived: bool) -> bool:
    """All that was asked for is in place, and all that was not is gone."""
    statuses = (observed.of(one.revision) for one in assignment.revisions)
    return (
        (target.canary is None or target.held)
        and not (assignment.router and assignment.router.handover)
        and len(assignment.revisions) == (2 if target.canary and target.replicas else 1)
        and (arrived if target.replicas else observed.current)
        and all(status.ready == status.pods == status.replicas for status in statuses)
    )
