"""Starts and reads the Jobs that check a revision's answers, for a rollout or for `inferfleet check`."""

import time
from collections.abc import Collection

from inferfleet.adapters.kubernetes.informer import selector
from inferfleet.adapters.kubernetes.kube import ApiError, Kube
from inferfleet.checks.plan import Result
from inferfleet.decide.cluster.checks.job import (
    container_checks,
    job,
    job_ref,
    needs_program,
    program,
    program_config_map,
)
from inferfleet.decide.cluster.checks.outcome import JobState, outcome_of
from inferfleet.decide.cluster.checks.progress import addresses, present_job, spent_jobs, wanted_job
from inferfleet.decide.cluster.live import Live
from inferfleet.decide.cluster.observation.diagnosis import without_env_values
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.flows.cluster.shared_files import ensure_config_map
from inferfleet.model import kinds
from inferfleet.model.base import Json
from inferfleet.model.failure import Code, Failure, FailureError
from inferfleet.model.kinds import Objects, Ref
from inferfleet.model.names import CHECK
from inferfleet.model.resources import Partition
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.checks import CheckProgress
from inferfleet.model.state.requests import LIFETIME_SECONDS, CheckRequest, PodCheck


def _start(kube: Kube, ref: Ref, wanted: Json) -> None:
    """Raises CHECK_BLOCKED if the cluster refuses, which says nothing against the revision."""
    try:
        ensure_config_map(kube, program_config_map(ref.namespace))
        kube.apply(ref, wanted, None)
    except ApiError as error:
        if error.failure.code is Code.REJECTED:
            why = without_env_values(error.detail, [wanted["spec"]["template"]])
            raise FailureError(Code.CHECK_BLOCKED, f"the cluster refuses the Job that runs them: {why}") from error
        if error.status != 409:
            raise


def keep_jobs(context: ClusterContext, work: Work, progress: CheckProgress | None, ours: Objects) -> Failure | None:
    """Creates the Job that the survey asks for, and deletes those that have served."""
    present = present_job(work, progress)
    for ref in spent_jobs(work, present, ours):
        context.kube.delete(ref, {"metadata": {"uid": ours[ref]["metadata"]["uid"]}})
    try:
        if present and progress and progress.job_due and present not in ours:
            _start(context.kube, present, wanted_job(work, progress, present, context.settings))
    except FailureError as error:
        if error.failure.code is not Code.CHECK_BLOCKED:
            raise
        return error.failure
    return None


def job_state(kube: Kube, ref: Ref, *, with_events: bool) -> JobState:
    """A pod that is refused, or cannot mount a volume, says so only in events."""
    pod = next(kube.each(kinds.POD, ref.namespace, labelSelector=f"{CHECK}={ref.name}"), None)
    if not with_events or (pod and pod.get("status", {}).get("phase") != "Pending"):
        return JobState(pod)
    about = f"type=Warning,involvedObject.name={pod['metadata']['name'] if pod else ref.name}"
    events = kube.each(kinds.EVENT, ref.namespace, fieldSelector=about)
    return JobState(pod, max(events, key=lambda one: one.get("lastTimestamp") or "", default={}).get("message"))


def _pods(context: ClusterContext, work: Work) -> list[PodCheck]:
    chosen = selector(context.settings.installation, [work.assignment.endpoint])
    namespaces = {rendering.namespace for rendering in work.renderings.values()}
    live = Live({}, [pod for one in namespaces for pod in context.kube.each(kinds.POD, one, labelSelector=chosen)])
    found = []
    for revision, pods in live.pods_by_revision(serving=True).items():
        ready = {address.name: address.ip for address in addresses(pods)} if revision in work.renderings else {}
        for name in sorted(pod["metadata"]["name"] for pod in pods):
            pod = PodCheck(pod=name, revision=revision, ip=ready.get(name))
            found.append(pod if pod.ip else pod.but(outcome="blocked", message="it is not ready"))
    return found


def _results(
    context: ClusterContext, work: Work, asked: CheckRequest, ref: Ref, wanted: Json, count: int
) -> list[Result]:
    if (live := context.kube.get(ref)) is None:
        _start(context.kube, ref, wanted)
        return [Result("running", "")] * count
    state, grace = job_state(context.kube, ref, with_events=False), context.settings.timings.grace_seconds
    results, _ = outcome_of(live, state, asked.policy, work.renderings.values(), grace, time.time())
    return results if len(results) == count else results * count


def _advance(context: ClusterContext, request_id: str, asked: CheckRequest, work: Work) -> list[PodCheck]:
    """One Job compares a revision's pods. The user's containers get a Job for each pod."""
    pods = _pods(context, work) if asked.pods is None else asked.pods
    found: dict[str, list[Result]] = {pod.pod: [] for pod in pods}
    for revision in dict.fromkeys(pod.revision for pod in pods if pod.outcome == "running"):
        if (rendering := work.renderings.get(revision)) is None:
            continue
        asking = [pod for pod in pods if pod.revision == revision and pod.ip]
        everyone = rendering, [str(pod.ip) for pod in asking]
        jobs: list[tuple[list[PodCheck], Json | None]] = [
            ([pod], None) for pod in asking if container_checks(asked.policy)
        ]
        if needs_program(asked.policy):
            jobs.insert(0, (asking, program(context.settings, asked.policy, everyone, None, every_pod=True)))
        for covered, first in jobs:
            ref = job_ref(asked.endpoint, rendering.namespace, request_id, covered[0].pod, first is None)
            theirs = {} if first else container_checks(asked.policy)
            wanted = job(ref, {}, first, theirs, (rendering, [str(covered[0].ip)]), None)
            for pod, result in zip(covered, _results(context, work, asked, ref, wanted, len(covered)), strict=True):
                found[pod.pod].append(result)
    return [pod.concluded(found[pod.pod]) if pod.outcome == "running" else pod for pod in pods]


def run_check_requests(context: ClusterContext, ids: Collection[str]) -> None:
    for request_id, asked in context.state.read_each(Partition.REQUEST, CheckRequest, ids)[0].items():
        work = context.state.read(Partition.ASSIGNMENT, Work, [asked.endpoint]).get(asked.endpoint)
        try:
            answered = asked.but(pods=_advance(context, request_id, asked, work) if work else [])
        except FailureError as error:
            answered = asked.but(failure=error.failure)
        if answered != asked:
            context.state.write(Partition.REQUEST, request_id, answered, LIFETIME_SECONDS)
