"""A cluster's answers to an operator: a server-side dry run of what an item would come to, or a checkup."""

from collections.abc import Collection

from inferfleet.adapters.kubernetes.informer import list_ours, selector
from inferfleet.adapters.kubernetes.kube import ApiError
from inferfleet.decide.cluster.objects.desired import desired_objects
from inferfleet.decide.cluster.observation.diagnosis import redacted
from inferfleet.decide.render.spec_diff import changed_fields
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.flows.cluster.doctor import examine
from inferfleet.model.api.doctor import ClusterFunction
from inferfleet.model.api.preview import DryRun, ObjectChange
from inferfleet.model.base import Json
from inferfleet.model.failure import FailureError
from inferfleet.model.kinds import Ref
from inferfleet.model.resources import Partition
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.requests import LIFETIME_SECONDS, ClusterRequest


def _tried(side: ClusterContext, ref: Ref, wanted: Json, live: Json | None) -> ObjectChange | None:
    result = side.kube.dry_run(ref, wanted)
    if live is None:
        return ObjectChange(object=str(ref), action="create")
    old, new = (
        {"metadata": {"labels": one["metadata"].get("labels")}, "spec": one.get("spec"), "data": one.get("data")}
        for one in (live, result)
    )
    fields = list(changed_fields(old, new))
    return ObjectChange(object=str(ref), action="update", fields=fields) if fields else None


def _dry_run(side: ClusterContext, work: Work) -> DryRun:
    name, installation = work.assignment.endpoint, side.settings.installation
    ours = list_ours(side.kube, side.sources, selector(installation, [name]))[0].get(name, {})
    desired, objects, errors = desired_objects(work, installation), [], []
    for ref, wanted in desired.items():
        if ref not in ours and side.kube.get(ref):
            errors.append(f"{ref} exists and is not this endpoint's")
            continue
        try:
            objects.append(_tried(side, ref, wanted, ours.get(ref)))
        except ApiError as error:
            errors.append(f"the cluster refuses {ref}: {redacted(error.detail, work.renderings.values())[:500]}")
    objects += [ObjectChange(object=str(ref), action="delete") for ref in ours if ref not in desired]
    return DryRun(objects=[change for change in objects if change], errors=errors)


def _answer(side: ClusterContext, errand: ClusterRequest, function: ClusterFunction) -> Json:
    if errand.work is None:
        return {"checks": examine(side, function)}
    try:
        return {"answer": _dry_run(side, errand.work)}
    except FailureError as error:
        return {"answer": DryRun(errors=[error.failure.message])}


def run_errands(side: ClusterContext, ids: Collection[str], function: ClusterFunction = "reconcile") -> None:
    errands = side.state.read(Partition.ERRAND, ClusterRequest, ids)
    # Only reconcile reads the queue. It passes survey's on first, since its own may wait on a silent API.
    for errand_id in [one for one, errand in errands.items() if errand.examine not in (None, function)]:
        side.pass_to_survey(errand_id)
        del errands[errand_id]
    for errand_id, errand in errands.items():
        answered = errand.model_copy(update=_answer(side, errand, function))
        side.state.write(Partition.ERRAND, errand_id, answered, LIFETIME_SECONDS)
