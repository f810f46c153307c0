"""The writes that take a cluster from what it has to what is assigned."""

from dataclasses import dataclass, field

from inferfleet.decide.cluster.drift.findings import sort_out
from inferfleet.decide.cluster.drift.ownership import differences, taking_over, without
from inferfleet.decide.cluster.objects.desired import Objects, generation_of, labels_of, unaccounted
from inferfleet.model import kinds
from inferfleet.model.base import Json
from inferfleet.model.failure import Code, Failure, failure
from inferfleet.model.kinds import Ref
from inferfleet.model.names import GENERATION, REVISION, owner_labels
from inferfleet.model.state.assignment import Assignment
from inferfleet.model.state.observation import Observation, was_applied


@dataclass(frozen=True)
class Apply:
    body: Json
    managed_fields: list[Json] | None = None
    """To be set first, so that the apply removes what others added."""


@dataclass(frozen=True)
class Changes:
    apply: dict[Ref, Apply] = field(default_factory=dict)
    delete: list[Ref] = field(default_factory=list)
    blocked: Failure | None = None


def is_ours(live: Json, installation: str, endpoint: str) -> bool:
    return owner_labels(installation, endpoint).items() <= labels_of(live).items()


def lagging(assignment: Assignment, desired: Objects, ours: Objects, observation: Observation | None) -> list[Ref]:
    """An object that goes missing once the assignment is applied is drift, and does not lag."""
    complete = was_applied(assignment, observation)
    return [
        ref for ref in desired if (generation_of(ours[ref]) != assignment.generation if ref in ours else not complete)
    ]


def is_ours_to_delete(live: Json) -> bool:
    """Controllers copy our labels onto their own objects, but not our annotation."""
    return GENERATION in live["metadata"].get("annotations", {})


def surplus(assignment: Assignment, desired: Objects, ours: Objects) -> list[Ref]:
    named = {assigned.revision for assigned in assignment.revisions}
    return [
        ref
        for ref, live in ours.items()
        if ref not in desired
        and is_ours_to_delete(live)
        and (ref.kind not in kinds.WORKLOADS or labels_of(live).get(REVISION) in named)
    ]


def needs_binding(assignment: Assignment, desired: Objects, ours: Objects) -> list[Ref]:
    """Workloads about to get their first pods behind AWS's load balancer, which gates only pods that it expects."""
    if not assignment.gateway or assignment.gateway.controller != "alb":
        return []
    return [
        ref
        for ref, wanted in desired.items()
        if ref.kind in kinds.WORKLOADS
        and wanted["spec"]["replicas"]
        and not (ref in ours and ours[ref]["spec"]["replicas"])
    ]


def _applies(
    assignment: Assignment, desired: Objects, ours: Objects, observation: Observation | None
) -> dict[Ref, Apply]:
    """Drift is repaired only on the survey's word, so that each repair is reported and a fight is noticed."""
    behind, due = lagging(assignment, desired, ours, observation), {}
    repair = observation is not None and observation.drift.repair and assignment.drift.mode == "repair"
    for ref, wanted in desired.items():
        if ref not in behind and not repair:
            continue
        if ref not in ours:
            due[ref] = Apply(wanted)
            continue
        undo, left = sort_out(assignment, ref, differences(wanted, ours[ref]), repair=repair, new=ref in behind)
        additions = [one for one in undo if one.change == "added"]
        if undo or ref in behind:
            due[ref] = Apply(without(wanted, left), taking_over(ours[ref], additions) if additions else None)
    return due


def changes(
    assignment: Assignment,
    desired: Objects,
    ours: Objects,
    observation: Observation | None,
    foreign: list[Ref],
    unbound: list[Ref],
) -> Changes:
    if unaccounted(assignment, ours) or any(generation_of(live) > assignment.generation for live in ours.values()):
        return Changes()
    due, spare = _applies(assignment, desired, ours, observation), surplus(assignment, desired, ours)
    if foreign:
        # What exists still follows the item, so that a stop frees its GPUs.
        message = f"{', '.join(map(str, foreign))} exists and is not this endpoint's; remove it or rename the endpoint"
        return Changes(
            {ref: one for ref, one in due.items() if ref in ours}, spare, failure(Code.NAME_CONFLICT, message)
        )
    if unbound := [ref for ref in unbound if ref in due]:
        message = f"waiting for the load balancer controller to bind the Service of {unbound[0]}"
        rest = {ref: one for ref, one in due.items() if ref not in unbound}
        return Changes(rest, spare, failure(Code.BINDING_PENDING, message))
    return Changes(due, spare)
