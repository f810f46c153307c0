"""What an observation asks of the survey: to keep watching, to call `reconcile`, or to tell the control plane now."""

from inferfleet.model.failure import Code
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.observation import Observation, OngoingFailure

# An endpoint that has made no progress for this long is left to the sweeps.
PATIENCE_SECONDS = 300


def is_moving(work: Work, observation: Observation, now: float) -> bool:
    """Whether something is about to happen that the control plane waits for."""
    if observation.absent:
        return False
    run, verdict, eviction, checks = work.analysis_run, observation.verdict, observation.eviction, observation.checks
    judging = run is not None and (verdict is None or run.stage is None or verdict.held != run.stage)
    if judging and run and run.stage is not None and verdict and verdict.outcome not in ("no_data", "failing"):
        return True
    if (observation.scaled and observation.scaled.moving) or (eviction and not eviction.overdue):
        return True
    return now - observation.changed_at < PATIENCE_SECONDS and (
        judging
        or (checks is not None and not checks.concluded and checks.retry_at is None)
        or eviction is not None
        or not observation.routed
        or observation.drift.repair
        or any(assigned.draining or assigned.removing for assigned in work.assignment.revisions)
        or any(not one.ready == one.pods == one.replicas for one in observation.revisions.values())
    )


def needs_reconcile(observation: Observation) -> bool:
    """What is `found` or `absent` is for the control plane to answer."""
    mendable = any(one.restart or one.runtime_missing for one in observation.revisions.values())
    mendable |= observation.checks is not None and observation.checks.job_due
    lags = not observation.applied or observation.drift.repair or mendable
    return lags and not (observation.found or observation.absent)


def can_wait(stored: Observation | None, latest: Observation) -> bool:
    """Whether `latest` only shows an ordinary start getting on, which changes no decision of the control plane's."""
    if stored is None:
        return not (latest.applied or latest.found or latest.absent or latest.newest_generation)
    progress = ("revisions", "routed", "route_problem", "bill", "cached", "changed_at")
    if stored.but(**{name: getattr(latest, name) for name in progress}) != latest:
        return False
    return _is_starting(stored) and _is_starting(latest)


def _is_starting(observation: Observation) -> bool:
    def is_ordinary(problem: OngoingFailure | None, *codes: Code) -> bool:
        return problem is None or (problem.failure.code in codes and not (problem.overdue or problem.final))

    return is_ordinary(observation.route_problem, Code.ROUTE_PENDING, Code.ROUTER_PENDING) and all(
        one.problem and is_ordinary(one.problem, Code.NOT_READY) and not (one.ready or one.restart)
        for one in observation.revisions.values()
    )
