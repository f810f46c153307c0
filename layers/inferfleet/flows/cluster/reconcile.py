"""The only writer to a cluster: makes each endpoint's objects what its assignment says."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from inferfleet.adapters.kubernetes.informer import list_ours, selector
from inferfleet.adapters.kubernetes.kube import ApiError
from inferfleet.adapters.log import log_error, logger
from inferfleet.decide.cluster.objects.changes import changes, is_ours, needs_binding
from inferfleet.decide.cluster.objects.desired import Objects, desired_objects, labels_of
from inferfleet.decide.cluster.observation.diagnosis import redacted
from inferfleet.flows.cluster.cache_job import ensure_runtime
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.model import kinds
from inferfleet.model.failure import Code, Failure, FailureError, failure
from inferfleet.model.kinds import Ref
from inferfleet.model.names import REVISION, revision_name
from inferfleet.model.resources import Partition
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.observation import ApplyFailure, Observation

CONFLICT_ATTEMPTS = 5


def _unbound(side: ClusterContext, endpoint: str, desired: Objects, starting: list[Ref]) -> list[Ref]:
    bound = {
        (namespace, binding["spec"]["serviceRef"]["name"])
        for namespace in {ref.namespace for ref in starting}
        for binding in side.kube.list(kinds.BINDING, namespace)[0]
    }
    services = {ref: revision_name(endpoint, labels_of(desired[ref])[REVISION]) for ref in starting}
    return [ref for ref, service in services.items() if (ref.namespace, service) not in bound]


def _restart_stuck_groups(side: ClusterContext, work: Work, observation: Observation | None) -> None:
    for revision, rendering in work.renderings.items():
        for name, uid in observation.of(revision).restart if observation else ():
            side.kube.delete(Ref(kinds.POD, rendering.namespace, name), {"metadata": {"uid": uid}})


def _write(side: ClusterContext, work: Work, ours: Objects, observation: Observation | None) -> Failure | None:
    assignment, installation = work.assignment, side.settings.installation
    desired, foreign = desired_objects(work, installation), []
    for ref in desired:
        if ref not in ours and (live := side.kube.get(ref)):
            if is_ours(live, installation, assignment.endpoint):
                ours[ref] = live
            else:
                foreign.append(ref)
    due = changes(
        assignment,
        desired,
        ours,
        observation,
        foreign,
        _unbound(side, assignment.endpoint, desired, needs_binding(assignment, desired, ours)),
    )
    blocked = due.blocked
    for rendering in work.renderings.values():
        if rendering.weights and assignment.kept:
            ensure_runtime(side, rendering.weights.runtime, rendering.namespace)
    for ref, apply in due.apply.items():
        try:
            if apply.managed_fields:
                ours[ref] = side.kube.set_managed_fields(ref, ours[ref], apply.managed_fields)
            side.kube.apply(ref, apply.body, ours.get(ref))
        except ApiError as error:
            if error.status == 404 and ref.kind is kinds.GANG:
                advice = "install LeaderWorkerSet there, or remove spec.gang"
                blocked = failure(Code.GANG_API_MISSING, f"the cluster has no {kinds.GANG.api_version} API; {advice}")
                continue
            if error.failure.code is not Code.REJECTED:
                raise
            # The rest is still applied, so that a bad revision cannot keep the good one from scaling.
            why = redacted(error.detail, work.renderings.values())
            blocked = failure(Code.REJECTED, f"the cluster refuses {ref}: {why}")
    for ref in due.delete:
        side.kube.delete(ref, ours[ref])
    if due.apply or due.delete:
        logger.info(
            "applied",
            endpoint=assignment.endpoint,
            request_id=work.request_id,
            generation=assignment.generation,
            applied=[str(ref) for ref in due.apply],
            deleted=[str(ref) for ref in due.delete],
        )
    _restart_stuck_groups(side, work, observation)
    return blocked


def _reconcile(side: ClusterContext, work: Work, ours: Objects, observation: Observation | None) -> Failure | None:
    for attempt in range(1, CONFLICT_ATTEMPTS + 1):
        try:
            if attempt > 1:
                ours = {ref: live for ref in ours if (live := side.kube.get(ref))}
                ours = {
                    r: v for r, v in ours.items() if is_ours(v, side.settings.installation, work.assignment.endpoint)
                }
            return _write(side, work, ours, observation)
        except FailureError as error:
            if not (isinstance(error, ApiError) and error.status == 409):
                return error.failure
    # Controllers keep updating the objects; the survey asks again.
    return None


def reconcile(side: ClusterContext, names: Collection[str]) -> set[str]:
    """Returns the names to try again. A cluster that refuses or is down is reported instead, and the survey retries."""
    works = side.state.read(Partition.ASSIGNMENT, Work, names)
    if not works:
        return set()
    observations = side.state.read(Partition.OBSERVATION, Observation, works)
    outcomes: dict[str, Failure | None] = {}

    def attempt(name: str) -> None:
        try:
            outcomes[name] = _reconcile(side, works[name], listed.get(name, {}), observations.get(name))
        except Exception as error:
            log_error("could not reconcile", error, endpoint=name)

    try:
        listed, _ = list_ours(side.kube, side.sources, selector(side.settings.installation, works), cached=True)
    except FailureError as error:
        outcomes = dict.fromkeys(works, error.failure)
    else:
        with ThreadPoolExecutor(10) as pool:
            list(pool.map(attempt, works))
    side.wake_survey(works)
    recorded = side.state.read(Partition.FAULT, ApplyFailure, outcomes)
    for name, outcome in outcomes.items():
        fault = ApplyFailure(generation=works[name].assignment.generation, failure=outcome) if outcome else None
        if fault != recorded.get(name):
            side.state.write(Partition.FAULT, name, fault)
    return works.keys() - outcomes.keys()
