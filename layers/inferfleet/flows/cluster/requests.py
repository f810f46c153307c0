"""A cluster's answers to an operator: a server-context dry run of what an item would come to, or `doctor`'s checks."""

from collections.abc import Collection

from inferfleet.adapters.kubernetes.informer import list_ours, selector
from inferfleet.adapters.kubernetes.kube import ApiError
from inferfleet.decide.cluster.live import was_written_by_us
from inferfleet.decide.cluster.objects.desired import desired_objects
from inferfleet.decide.cluster.observation.diagnosis import redacted
from inferfleet.decide.render.spec_diff import changed_fields
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.flows.cluster.doctor import run_checks
from inferfleet.flows.cluster.failures import outdated
from inferfleet.model.api.doctor import ClusterFunction
from inferfleet.model.api.preview import DryRun, ObjectChange
from inferfleet.model.base import Json
from inferfleet.model.failure import FailureError
from inferfleet.model.kinds import Ref
from inferfleet.model.resources import Partition
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.requests import LIFETIME_SECONDS, ClusterRequest


def _tried(context: ClusterContext, ref: Ref, wanted: Json, live: Json | None) -> ObjectChange | None:
    result = context.kube.dry_run(ref, wanted)
    if live is None:
        return ObjectChange(object=str(ref), action="create")
    old, new = (
        {"metadata": {"labels": one["metadata"].get("labels")}, "spec": one.get("spec"), "data": one.get("data")}
        for one in (live, result)
    )
    fields = list(changed_fields(old, new))
    return ObjectChange(object=str(ref), action="update", fields=fields) if fields else None


def _dry_run(context: ClusterContext, work: Work) -> DryRun:
    name, installation = work.assignment.endpoint, context.settings.installation
    ours = list_ours(context.kube, context.sources, selector(installation, [name]))[0].get(name, {})
    desired, objects, errors = desired_objects(work, installation), [], []
    for ref, wanted in desired.items():
        if ref not in ours and context.kube.get(ref):
            errors.append(f"{ref} exists and is not this endpoint's")
            continue
        try:
            objects.append(_tried(context, ref, wanted, ours.get(ref)))
        except ApiError as error:
            errors.append(f"the cluster refuses {ref}: {redacted(error.detail, work.renderings.values())[:500]}")
    going = (ref for ref, live in ours.items() if ref not in desired and was_written_by_us(live))
    objects += [ObjectChange(object=str(ref), action="delete") for ref in going]
    return DryRun(objects=[change for change in objects if change], errors=errors)


def _answer(context: ClusterContext, request: ClusterRequest, function: ClusterFunction) -> Json:
    if request.work is None:
        return {"checks": run_checks(context, function)}
    try:
        return {"answer": _dry_run(context, request.work)}
    except FailureError as error:
        return {"answer": DryRun(errors=[error.failure.message])}


def answer_requests(context: ClusterContext, ids: Collection[str], function: ClusterFunction) -> None:
    requests, unreadable = context.state.read_each(Partition.REQUEST, ClusterRequest, ids)
    for request_id, error in unreadable.items():
        refusal = ClusterRequest(answer=DryRun(errors=[outdated(context, error).failure.message]))
        context.state.write(Partition.REQUEST, request_id, refusal, LIFETIME_SECONDS)
    # Only reconcile reads the queue. It passes survey's requests on first, since its own may wait on a silent API.
    for request_id in [one for one, request in requests.items() if request.doctor not in (None, function)]:
        context.pass_to_survey(request_id)
        del requests[request_id]
    for request_id, request in requests.items():
        answered = request.but(**_answer(context, request, function))
        context.state.write(Partition.REQUEST, request_id, answered, LIFETIME_SECONDS)
