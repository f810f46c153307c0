"""Follows a run of checks from attempt to attempt: which pods to ask, when to start a Job, and when it is over."""

from collections.abc import Mapping

from inferfleet.decide.cluster.checks.job import container_checks, job, job_ref, needs_program, program
from inferfleet.decide.cluster.checks.outcome import JobState, outcome_of
from inferfleet.decide.cluster.live import Live, has_condition, is_ready, is_terminating, labels_of
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.kinds import JOB, Objects, Ref
from inferfleet.model.names import CHECK, owner_labels
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.checks import CheckProgress, CheckRun, PodAddress
from inferfleet.model.state.observation import RevisionStatus

# The wait before a blocked run is tried again doubles this many times.
DOUBLINGS = 4


def present_job(work: Work, progress: CheckProgress | None) -> Ref | None:
    """The Job of the attempt that is under way."""
    run = work.check_run
    if not (run and progress and progress.run == run.id and progress.candidate):
        return None
    namespace = work.renderings[run.candidate].namespace
    return job_ref(work.assignment.endpoint, namespace, run.id, progress.attempt, progress.candidate.uid)


def wanted_job(work: Work, progress: CheckProgress, ref: Ref, settings: Settings) -> Json:
    run = work.check_run
    assert run
    assert progress.candidate
    candidate = work.renderings[run.candidate], [progress.candidate.ip]
    stable = (work.renderings[run.stable], [progress.stable.ip]) if run.stable and progress.stable else None
    first = program(settings, run.policy, candidate, stable, every_pod=False) if needs_program(run.policy) else None
    labels = owner_labels(settings.installation, work.assignment.endpoint)
    return job(ref, labels, first, container_checks(run.policy), candidate, stable)


def spent_jobs(work: Work, present: Ref | None, ours: Objects) -> list[Ref]:
    """One that failed stays for its logs, until another run begins or the endpoint leaves."""
    keeps_failed = work.assignment.kept and not work.check_run
    return [
        ref
        for ref, live in ours.items()
        if ref.kind is JOB and CHECK in labels_of(live) and ref != present and not (keeps_failed and _has_failed(live))
    ]


def _has_failed(job: Json) -> bool:
    return bool(job.get("status", {}).get("failed"))


def addresses(pods: list[Json]) -> list[PodAddress]:
    """Of those that are ready and staying, the oldest first."""
    usable = (pod for pod in pods if is_ready(pod) and not has_condition(pod, "DisruptionTarget"))
    return [
        PodAddress(name=pod["metadata"]["name"], uid=pod["metadata"]["uid"], ip=pod["status"]["podIP"])
        for pod in sorted(usable, key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]))
    ]


def _is_lost(address: PodAddress | None, live: Live) -> bool:
    """Whether the pod was taken away, or lost with its node. One whose own container is sick is not lost."""
    pod = next((pod for pod in live.pods if address and pod["metadata"]["uid"] == address.uid), None)
    if pod is None:
        return address is not None
    cut_off = not is_ready(pod) and all(one.get("ready") for one in pod["status"].get("containerStatuses", []))
    return cut_off or is_terminating(pod) or has_condition(pod, "DisruptionTarget")


def follow(
    work: Work,
    live: Live,
    revisions: Mapping[str, RevisionStatus],
    state: JobState,
    before: CheckProgress | None,
    grace: float,
    now: float,
) -> CheckProgress | None:
    """None until there are pods to ask. `state` is that of the Job which `before` names."""
    if (run := work.check_run) is None:
        return None
    before = before if before and before.run == run.id else None
    if before and (before.concluded or now < (before.retry_at or 0)):
        return before
    if not (needs_program(run.policy) or run.policy.own):
        return CheckProgress(run=run.id, outcome="skipped", message="the item turns the checks off")
    if before and before.retry_at is None and (ref := present_job(work, before)):
        lost_candidate, lost_stable = _is_lost(before.candidate, live), _is_lost(before.stable, live)
        if (job := live.objects.get(ref)) is None:
            if not (lost_candidate or lost_stable):
                return before.but(job_due=True)
        else:
            (result,), ended = outcome_of(job, state, run.policy, work.renderings.values(), grace, now)
            after = before.but(job_due=False, outcome=result.outcome, message=result.message)
            if after.concluded and not (result.outcome == "failed" and lost_candidate):
                return after
            if not (lost_candidate or lost_stable):
                if result.outcome == "running":
                    return before.but(job_due=False) if before.attempt else after
                return after.but(retry_at=now + max(grace, 1) * 2 ** min(before.attempt, DOUBLINGS) if ended else None)
    return _next_attempt(run, live, revisions, before, now)


def _next_attempt(
    run: CheckRun, live: Live, revisions: Mapping[str, RevisionStatus], before: CheckProgress | None, now: float
) -> CheckProgress | None:
    pods = live.pods_by_revision(serving=True)
    candidates, stables = (
        addresses(pods.get(revision, [])) if revision else [] for revision in (run.candidate, run.stable)
    )
    # A stable revision whose pods are merely being replaced is waited for. One that stays down is done without.
    problem = revisions[run.stable].problem if run.stable and run.stable in revisions and not stables else None
    if not candidates or (problem and not (problem.overdue or problem.final)):
        return before and before.but(job_due=False, retry_at=before.retry_at or now)
    progress = before.but(attempt=before.attempt + 1) if before else CheckProgress(run=run.id)
    # Each attempt tries further pods, in case the trouble is one pod's.
    candidate, stable = (found[progress.attempt % len(found)] if found else None for found in (candidates, stables))
    return progress.but(candidate=candidate, stable=stable, job_due=True, retry_at=None)
