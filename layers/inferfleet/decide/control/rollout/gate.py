"""What a rollout's next step is waiting for, and whether its revision has failed."""

from typing import NamedTuple

from inferfleet.decide.control.observed import ObservedState
from inferfleet.decide.control.rollout.checks import progress_of
from inferfleet.decide.control.rollout.shares import has_arrived, shares
from inferfleet.decide.control.rollout.targets import Target, target_of
from inferfleet.decide.control.rollout.waves import first_wave
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.api.status import Phase
from inferfleet.model.failure import LONGEST_MESSAGE, Action, Code, Failure, clip, failure
from inferfleet.model.state.analysis import Verdict
from inferfleet.model.state.checks import CheckProgress
from inferfleet.model.state.deployment import ClusterDeployment
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.rollout import ClusterPhase, Rollout, RolloutState, Waivable


class Wait(NamedTuple):
    phase: Phase
    message: str
    waivable: Waivable | None = None
    """What it waits for, if `resume` may set that aside."""


class Watched(NamedTuple):
    """A cluster that runs the rollout's revision."""

    id: str
    deployment: ClusterDeployment
    observed: ObservedState

    @property
    def checks(self) -> CheckProgress | None:
        return progress_of(self.deployment, self.observed)

    @property
    def verdict(self) -> Verdict | None:
        return verdict_of(self.deployment, self.observed)


def verdict_of(deployment: ClusterDeployment, observed: ObservedState) -> Verdict | None:
    verdict, run = observed.observation.verdict if observed.observation else None, deployment.analysis_run
    return verdict if verdict and run and verdict.run == run.id else None


def watched(snapshot: Snapshot, record: Endpoint, rollout: Rollout) -> list[Watched]:
    return [
        Watched(id, deployment, snapshot.observed(id, deployment))
        for id, progress in rollout.clusters.items()
        if progress.runs_revision and (deployment := record.deployments.get(id))
    ]


def is_unreachable(snapshot: Snapshot, record: Endpoint, cluster: str) -> bool:
    return snapshot.observed(cluster, record.deployments.get(cluster)).unreachable is not None


def next_wave(record: Endpoint, rollout: Rollout) -> list[str]:
    named = record.accepted.intent.policy.waves if record.accepted.intent else []
    waiting = rollout.clusters_in(ClusterPhase.WAITING)
    left = {region: id for region, id in record.allocations.homes.items() if id in waiting}
    return [left[region] for region in first_wave(named, list(left), rollout.waves_begun)]


def failure_of(rollout: Rollout, cluster: Watched) -> Failure | None:
    """What cannot be observed fails nothing."""
    assignment, observed = cluster.deployment.assignment, cluster.observed
    assigned = assignment.revision(rollout.revision)
    if assigned is None or assigned.aborted or observed.unreachable:
        return None
    if observed.apply_failure and observed.apply_failure.action is Action.ROLL_BACK:
        return observed.apply_failure
    if rollout.clusters[cluster.id].checking and (checks := cluster.checks) and checks.outcome == "failed":
        return failure(Code.CHECK_FAILED, checks.message)
    if (verdict := cluster.verdict) and verdict.outcome == "failing":
        return failure(Code.ANALYSIS_FAILED, verdict.message)
    if not observed.current or observed.observation is None:
        return None
    for problem in (observed.of(rollout.revision).problem, observed.observation.route_problem):
        if problem and problem.final:
            old = sum(one.replicas for one in assignment.revisions if one is not assigned)
            lone = problem.contended and old == 1 and not cluster.deployment.shortage
            hint = "; the only replica was kept serving: set rollout.allow_downtime to let it make room" if lone else ""
            return failure(problem.failure.code, problem.failure.message[:350] + hint)
    return None


def gate(snapshot: Snapshot, record: Endpoint, rollout: Rollout) -> Wait | None:
    """None if the next step is due."""
    clusters, step = watched(snapshot, record, rollout), rollout.step
    if rollout.state is RolloutState.PAUSED:
        return Wait("paused", "paused until `rollout resume`")
    if frozen := freeze(snapshot, record, rollout):
        return frozen
    if blind := next(filter(None, (_blindness(snapshot, rollout, cluster) for cluster in clusters)), None):
        return Wait("paused", blind)
    if rollout.held and step is None and not rollout.clusters_in(ClusterPhase.WAITING):
        return Wait("holding", "make the canary the spec to promote it, or remove it to roll it back")
    for cluster in clusters:
        if rollout.clusters[cluster.id].phase is not ClusterPhase.WAITING and (lag := _lag(record, rollout, cluster)):
            run = cluster.deployment.analysis_run
            return Wait("baking" if step and step.bake and run and run.stage is not None else "progressing", lag)
    if step and step.approval == "required":
        return Wait("awaiting_approval", f"step {step.number} has passed and waits for approval")
    return _outage(snapshot, record, rollout)


def freeze(snapshot: Snapshot, record: Endpoint, rollout: Rollout) -> Wait | None:
    """A freeze holds only a rollout that has not begun. It holds no rollback, and no start of what was stopped."""
    override = record.override
    going_back = rollout.reverts or rollout.revision == record.releases.stable or (override and override.rollback)
    stopped = any(
        one.scaled_to_zero
        for id, one in record.deployments.items()
        if id in rollout.clusters and record.allocations.clusters[id].replicas
    )
    if rollout.steps or rollout.despite_freeze or going_back or stopped:
        return None
    for one in snapshot.settings.freezes:
        if end := one.until(snapshot.now):
            what = f"a freeze{f' ({one.reason})' if one.reason else ''} holds new rollouts"
            return Wait(
                "paused", f"{what} until {end:%Y-%m-%d %H:%M %Z}; `rollout resume` goes on despite it", "freeze"
            )
    return None


def _blindness(snapshot: Snapshot, rollout: Rollout, cluster: Watched) -> str | None:
    """Why the revision cannot be judged in this cluster at present."""
    condition, verdict = snapshot.clusters[cluster.id], cluster.verdict
    if cluster.observed.unreachable:
        skip = f"; `inferfleet rollout skip {snapshot.record.name} --in {condition.region}` goes on without it"
        advice = skip if len(rollout.clusters) > 1 else "; it catches up when it is back"
        return clip(cluster.observed.unreachable.message, LONGEST_MESSAGE - len(advice)) + advice
    if rollout.clusters[cluster.id].checking and (checks := cluster.checks) and checks.outcome == "blocked":
        advice = "they are tried again, and `rollout promote` goes on without them"
        return f"{condition.region}: the checks cannot run: {clip(checks.message, 370)}; {advice}"
    if verdict and verdict.outcome == "no_data" and not rollout.skip_steps:
        return f"{condition.region}: {verdict.message}"
    # A cluster whose stack is yet to be upgraded gets no new work, so only a step that it has passed can count.
    if condition.older and not (verdict and verdict.held == rollout.step_number and cluster.observed.current):
        return condition.mismatch(cluster_is_older=True).message if rollout.clusters[cluster.id].in_wave else None
    return None


def _lag(record: Endpoint, rollout: Rollout, cluster: Watched) -> str | None:
    """What keeps a cluster from counting as healthy on the rollout's revision."""
    target, region = target_of(record, cluster.id, cluster.deployment), cluster.deployment.region
    if target is None or not target.replicas:
        return None
    assigned = cluster.deployment.assignment.revision(rollout.revision)
    if (
        rollout.clusters[cluster.id].checking
        and assigned
        and assigned.replicas
        and cluster.observed.of(rollout.revision).ready
    ):
        why = None if cluster.checks else _obstacle(target, cluster)
        return f"{region} is checking the new revision's answers" + (f" ({why})" if why else "")
    if not has_arrived(target, cluster.deployment, cluster.observed) or rollout.revision != target.newest:
        doing = "moving replicas and traffic" if rollout.revision == target.newest else "undoing an earlier rollout"
        why = _obstacle(target, cluster)
        return f"{region} is {doing}" + (f" ({why})" if why else "")
    if not rollout.clusters[cluster.id].in_wave or rollout.skip_steps or (rollout.held and not target.weight):
        return None
    verdict = cluster.verdict
    return None if verdict and verdict.held == rollout.step_number else f"{region} is being judged"


def _obstacle(target: Target, cluster: Watched) -> str | None:
    """What a person might have to see to. Pods that are merely loading, and traffic that drains, are left out."""
    observed, assignment = cluster.observed, cluster.deployment.assignment
    if observed.apply_failure:
        return observed.apply_failure.message
    route = observed.observation.route_problem if observed.observation else None
    for problem in (observed.of(target.newest).problem, observed.of(target.stable).problem):
        if problem and (problem.overdue or problem.failure.code is not Code.NOT_READY):
            return problem.failure.message
    if route and route.overdue:
        return route.failure.message
    newest, wanted = assignment.revision(target.newest), shares(target, cluster.deployment, observed).get(target.newest)
    ending = [one.revision for one in assignment.revisions if observed.of(one.revision).pods > one.replicas]
    if ending and newest and wanted and newest.replicas < wanted.replicas:
        return f"pods of revision {ending[0]} have yet to end; delete any that is stuck terminating"
    return None


def _outage(snapshot: Snapshot, record: Endpoint, rollout: Rollout) -> Wait | None:
    """A rollout changes the only regions that serve only if a person says so."""
    step = rollout.step
    wave = rollout.wave if step and not step.bake and not rollout.held else next_wave(record, rollout)
    if rollout.skip_steps or rollout.despite_outage:
        return None
    states = {
        id: snapshot.observed(id, deployment)
        for id, allocation in record.allocations.clusters.items()
        if allocation.replicas and (deployment := record.deployments.get(id)) and not deployment.scaled_to_zero
        if id not in rollout.skipped
    }
    serving, others = [id for id in wave if id in states and states[id].ready], states.keys() - set(wave)
    if not serving or not others or not all(states[id].observation and not states[id].ready for id in others):
        return None
    here, there = (", ".join(sorted(snapshot.clusters[id].region for id in ids)) for ids in (serving, others))
    advice = "it goes on when that is mended, or after `rollout resume`"
    return Wait("paused", f"only {here} serves, since {there} has no ready replica; {advice}", "outage")
