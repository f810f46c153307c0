"""What a check's Job has come to, read from its pod."""

from collections.abc import Iterable
from typing import NamedTuple

from inferfleet.checks.plan import Result
from inferfleet.checks.report import read_report
from inferfleet.decide.cluster.checks.job import PROGRAM, container_checks
from inferfleet.decide.cluster.live import condition, containers_of, has_condition, has_ended, is_terminating, timestamp
from inferfleet.decide.cluster.observation.diagnosis import pod_causes, report_of, without_env_values
from inferfleet.model.base import Json
from inferfleet.model.failure import clip
from inferfleet.model.state.assignment import Rendering
from inferfleet.model.state.checks import CheckPolicy

# From this exit code on, a program could not be started or was killed, and so has given no verdict.
_NO_VERDICT = 126


class JobState(NamedTuple):
    pod: Json | None = None
    warning: str | None = None
    """The last warning among the events of the Job or its pod."""


class JobOutcome(NamedTuple):
    results: list[Result]
    """One for each pod that was checked, or one for all."""
    ended: bool
    """Nothing more will come of this Job."""


def outcome_of(
    job: Json, state: JobState, policy: CheckPolicy, renderings: Iterable[Rendering], grace: float, now: float
) -> JobOutcome:
    """`grace` is how long its pod may be kept from starting before that counts as blocked."""
    results, ended = _read(job, state, policy, now - timestamp(job["metadata"]["creationTimestamp"]) >= grace, now)
    templates = [*(one.template for one in renderings), job["spec"]["template"]]
    return JobOutcome(
        [one._replace(message=clip(without_env_values(one.message, templates))) for one in results], ended
    )


def _blocked(message: str, *, ended: bool = True) -> JobOutcome:
    return JobOutcome([Result("blocked", message)], ended)


def _read(job: Json, state: JobState, policy: CheckPolicy, overdue: bool, now: float) -> JobOutcome:
    pod, checks, results = state.pod or {}, container_checks(policy), list[Result]()
    name, statuses = job["metadata"]["name"], {one["name"]: one for one in containers_of(pod)}
    disrupted = bool(pod) and (is_terminating(pod) or has_condition(pod, "DisruptionTarget"))
    spec = job["spec"]["template"]["spec"]
    for container in (one["name"] for one in (*spec.get("initContainers", []), *spec["containers"])):
        status, check = statuses.get(container, {}), checks.get(container)
        running, ended = (status.get("state", {}).get(kind) for kind in ("running", "terminated"))
        if (
            running
            and check
            and check.container
            and now - timestamp(running["startedAt"]) > check.container.timeout_seconds
        ):
            return _blocked(f"check {check.name} ran past its timeout_seconds, {check.container.timeout_seconds}")
        if not ended or (disrupted and ended["exitCode"]):
            break
        if container == PROGRAM:
            if not (results := read_report(report_of(status))):
                return _blocked(f"the Job {name} ended with no report (exit code {ended['exitCode']}); see its log")
        elif check:
            results = [_of_container(check.name, name, ended, results)]
        if ended["exitCode"]:
            return JobOutcome(results, ended=True)
    else:
        return JobOutcome(results, ended=True)
    if has_condition(job, "Failed") or disrupted or (pod and has_ended(pod)):
        why = condition(job.get("status", {}), "Failed").get("reason") or pod.get("status", {}).get("reason")
        return _blocked(f"the Job {name} was cut short ({why or 'its pod was stopped'})")
    cause = next((cause.message for cause in pod_causes(pod, {})), state.warning) if pod else state.warning
    if overdue and not running and (cause or not pod):
        return _blocked(f"the Job {name} cannot start: {cause or 'it has no pod'}", ended=False)
    return JobOutcome([Result("running", "")], ended=False)


def _of_container(check: str, job: str, ended: Json, earlier: list[Result]) -> Result:
    code, said = ended["exitCode"], " ".join(ended.get("message", "").split())
    if code >= _NO_VERDICT:
        return Result("blocked", f"check {check} could not run: {ended.get('reason')}, exit code {code}")
    if code:
        return Result(
            "failed", f"check {check} failed with exit code {code}: {said or f'see the log of the Job {job}'}"
        )
    own = f"passed {check}" + (f" ({clip(said, 100)})" if said else "")
    return Result("passed", "; ".join([own, *(one.message for one in earlier if one.outcome != "skipped")]))
