"""Starts, advances and ends rollouts.

Only the Step Functions execution takes a step forward. A failure is acted on by whichever handler sees it, so that a
rollback depends on no execution.
"""

from inferfleet.decide.control import discovery
from inferfleet.decide.control.rollout import baselines, checks, history, outcomes
from inferfleet.decide.control.rollout.commands import apply_command
from inferfleet.decide.control.rollout.gate import failure_of, gate, is_unreachable, next_wave, watched
from inferfleet.decide.control.rollout.machine import (
    ChecksPassed,
    ClustersChanged,
    ExecutionDied,
    ExecutionWaits,
    ItemRead,
    StepPassed,
    transition,
)
from inferfleet.decide.control.rollout.recall import recalled
from inferfleet.decide.control.rollout.start import behind, found_running, start, wanted_rollout
from inferfleet.decide.control.rollout.targets import has_leftovers
from inferfleet.decide.control.signals import ExecutionEnded, StepCall
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.failure import Code, Failure, failure
from inferfleet.model.state.accepted import Intent
from inferfleet.model.state.checks import CheckPolicy
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.rollout import ClusterPhase, Releases, Rollout, RolloutState


def roll_out(snapshot: Snapshot, record: Endpoint, unfit: Failure | None) -> Releases:
    """`unfit` says why the place phase found no hardware for the item's revision."""
    record = record.but(releases=recalled(snapshot, record).but(override=record.override))
    record = record.but(releases=baselines.from_clusters(snapshot, record))
    record = record.but(releases=checks.noted(snapshot, record))
    if (rollout := record.releases.active) and (intent := record.accepted.intent):
        record = record.but(releases=record.releases.but(rollout=_synced(snapshot, record, intent, rollout)))
    record = record.but(releases=apply_command(snapshot, record))
    record = record.but(releases=_still_asked_for(snapshot, record, unfit))
    if rollout := record.releases.active:
        record = record.but(releases=baselines.with_stable(snapshot, record, _follow(snapshot, record, rollout)))
    return record.releases if record.releases.active else start(snapshot, record)


def _still_asked_for(snapshot: Snapshot, record: Endpoint, unfit: Failure | None) -> Releases:
    """A failure is forgotten once the item asks for something else, so going back to that revision tries it again.

    A failed check is also forgotten once the checks are edited, as its message advises.
    """
    intent, target, releases = record.accepted.intent, record.target, record.releases
    if intent is None or not (unfit or releases.blocked or releases.interruption):
        return releases
    # Where nothing has served, there is no other revision to stay on.
    asked = (target, intent.canary and intent.canary.revision) if releases.stable else ()
    earlier = snapshot.record.accepted.intent
    edited = earlier is not None and CheckPolicy.of(earlier.policy) != CheckPolicy.of(intent.policy)
    blocked = {
        revision: cause
        for revision, cause in releases.blocked.items()
        if revision in asked and not (edited and cause.code is Code.CHECK_FAILED)
    }
    interruption = releases.interruption if releases.interruption and releases.interruption.revision in asked else None
    return releases.but(blocked=blocked | {target: unfit} if unfit and target else blocked, interruption=interruption)


def _synced(snapshot: Snapshot, record: Endpoint, intent: Intent, rollout: Rollout) -> Rollout:
    """The rollout with the present clusters and the item's present steps."""
    adopted = {id for id in rollout.clusters if discovery.to_adopt(snapshot, record, id)}
    lagging = behind(record, rollout.revision)
    clusters = [id for id in record.rolling_clusters if id in lagging or (id in rollout.clusters and id not in adopted)]
    skipped = [id for id in rollout.skipped if id in clusters and is_unreachable(snapshot, record, id)]
    # A revision has to be proven somewhere, so the last clusters cannot stay skipped.
    skipped = skipped if len(skipped) < len(clusters) else []
    clusters, stranded = [id for id in clusters if id not in skipped], set()
    for id, deployment, observed in watched(snapshot, record, rollout):
        if id in clusters and id not in adopted and observed.current:
            serving = record.releases.baselines[id].serving
            problem = observed.of(serving).problem
            if problem and problem.final and has_leftovers(deployment, serving, rollout.revision):
                stranded.add(id)
    warm = found_running(snapshot, record, rollout.revision) if rollout.held else set()
    regions = {id: snapshot.clusters[id].region for id in clusters}
    rollout = transition(rollout, ClustersChanged(regions, adopted, warm, stranded, skipped))
    # The item that promotes a held canary no longer says what its weight was.
    still_held = intent.canary and intent.canary.revision == rollout.revision
    return transition(rollout, ItemRead(intent.policy, intent.canary if still_held else rollout.canary))


def _follow(snapshot: Snapshot, record: Endpoint, rollout: Rollout) -> Releases:
    """Ends the active rollout if it is unwanted or has failed, and otherwise does what its execution asks."""
    releases, signal, intent = record.releases, snapshot.signal, record.accepted.intent
    if cause := releases.blocked.get(rollout.revision):
        return outcomes.fail(releases, rollout, cause)
    if intent is None or wanted_rollout(record) != (rollout.revision, rollout.held):
        arrived = rollout.revision == record.target == releases.stable and record.running and not rollout.held
        if arrived:
            return outcomes.complete(releases, rollout)
        return outcomes.supersede(releases, rollout).but(interruption=None if record.running else rollout.interruption)
    rollout = transition(rollout, ChecksPassed(checks.cleared(snapshot, record, rollout.revision)))
    releases, clusters = releases.but(rollout=rollout), watched(snapshot, record, rollout)
    for cluster in clusters:
        if cause := failure_of(rollout, cluster):
            cause = failure(cause.code, f"{cluster.deployment.region}: {cause.message}")
            return outcomes.fail(history.note_evidence(releases, rollout.revision, clusters), rollout, cause)
    if not isinstance(signal, StepCall | ExecutionEnded) or signal.execution != record.execution:
        return releases
    if isinstance(signal, ExecutionEnded):
        if signal.stopped_by_someone:
            return outcomes.fail(releases, rollout, failure(Code.ABORTED, "its Step Functions execution was stopped"))
        return releases.but(rollout=transition(rollout, ExecutionDied()))
    rollout = transition(rollout, ExecutionWaits(signal.token))
    if gate(snapshot, record.but(releases=releases), rollout):
        return releases.but(rollout=rollout)
    releases = history.note_evidence(releases, rollout.revision, [one for one in clusters if one.id in rollout.wave])
    wave = next_wave(record, rollout)
    after = transition(rollout, StepPassed(intent.policy, wave, {id for id in wave if _has_no_baseline(snapshot, id)}))
    if after.state is RolloutState.COMPLETED:
        return outcomes.complete(releases, after)
    done = [] if after.held else after.clusters_in(ClusterPhase.DONE)
    # A rollback is final in each cluster as it arrives, so that its failure elsewhere does not bring the bad one back.
    final = after.skip_steps and after.reverts is not None
    return baselines.finished(releases, done, after.revision, final=final).but(rollout=after)


def _has_no_baseline(snapshot: Snapshot, cluster: str) -> bool:
    """Whether nothing serves there and nothing is about to.

    A pod that is merely loading is a baseline, and so is a revision that sleeps: the wave wakes it.
    """
    deployment = snapshot.record.deployments.get(cluster)
    if deployment is None or any(one.aborted for one in deployment.assignment.revisions):
        return False
    if deployment.autoscale and not deployment.autoscale.count:
        return False
    observed = snapshot.observed(cluster, deployment)
    problems = [observed.of(one.revision).problem for one in deployment.assignment.revisions if one.replicas]
    broken = observed.current and not observed.ready and all(problem and problem.final for problem in problems)
    return deployment.scaled_to_zero or broken
