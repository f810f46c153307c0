"""The writes that take a cluster from what it has to what is assigned."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from inferfleet.decide.cluster.drift.findings import sort_out
from inferfleet.decide.cluster.drift.ownership import differences, taking_over, without
from inferfleet.decide.cluster.live import annotations_of, generation_of, labels_of, was_written_by_us
from inferfleet.decide.cluster.objects.memory import unaccounted
from inferfleet.model.base import Json
from inferfleet.model.failure import Code, Failure, failure
from inferfleet.model.kinds import BUDGET, WORKLOADS, Objects, Ref
from inferfleet.model.names import REVISION, SCALED, SOURCE
from inferfleet.model.state.assignment import Assignment
from inferfleet.model.state.observation import Observation, was_applied


@dataclass(frozen=True)
class Apply:
    body: Json
    managed_fields: list[Json] | None = None
    """These are set first, so that the apply removes what others added."""


@dataclass(frozen=True)
class Changes:
    apply: dict[Ref, Apply] = field(default_factory=dict)
    delete: list[Ref] = field(default_factory=list)
    blocked: Failure | None = None


def is_absent(
    assignment: Assignment, desired: Objects, ours: Objects, observation: Observation | None, now: float
) -> bool:
    """Whether the endpoint is missing from the cluster, and may be created only for a new generation."""
    too_late = was_applied(assignment, observation) or now > assignment.start_by
    return too_late and bool(desired) and not any(map(was_written_by_us, ours.values()))


def lagging(assignment: Assignment, desired: Objects, ours: Objects, observation: Observation | None) -> list[Ref]:
    """The objects that have yet to be written. One that goes missing after it was applied is drift instead.

    An earlier release may have applied this generation with a budget for each revision, and with fewer annotations.
    """
    complete = was_applied(assignment, observation)

    def lags(ref: Ref, wanted: Json) -> bool:
        if (live := ours.get(ref)) is None:
            return not complete or (ref.kind is BUDGET and any(r.kind is BUDGET and r not in desired for r in ours))
        lacking = annotations_of(wanted).keys() - annotations_of(live).keys()
        return generation_of(live) != assignment.generation or SOURCE in lacking or SCALED in lacking

    return [ref for ref, wanted in desired.items() if lags(ref, wanted)]


def surplus(assignment: Assignment, desired: Objects, ours: Objects) -> list[Ref]:
    named = {assigned.revision for assigned in assignment.revisions}
    return [
        ref
        for ref, live in ours.items()
        if ref not in desired
        and was_written_by_us(live)
        and (ref.kind not in WORKLOADS or labels_of(live).get(REVISION) in named)
    ]


def starting(desired: Objects, ours: Objects) -> Objects:
    """The workloads that are about to get their first pods."""
    return {
        ref: wanted
        for ref, wanted in desired.items()
        if ref.kind in WORKLOADS and wanted["spec"]["replicas"] and not (ref in ours and ours[ref]["spec"]["replicas"])
    }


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
    foreign: Collection[Ref],
    held_back: Mapping[Ref, Failure],
    now: float,
) -> Changes:
    """`foreign` are desired names that someone else's objects have. `held_back` comes from `Traffic.held_back`."""
    if (
        unaccounted(assignment, ours)
        or any(generation_of(live) > assignment.generation for live in ours.values())
        or is_absent(assignment, desired, ours, observation, now)
    ):
        return Changes()
    due, spare = _applies(assignment, desired, ours, observation), surplus(assignment, desired, ours)
    if foreign:
        # What exists still follows the item, so that a stop frees its GPUs.
        message = f"{', '.join(map(str, foreign))} exists and is not this endpoint's; remove it or rename the endpoint"
        existing = {ref: one for ref, one in due.items() if ref in ours}
        return Changes(existing, spare, failure(Code.NAME_CONFLICT, message))
    waiting = next((why for ref, why in held_back.items() if ref in due), None)
    return Changes({ref: one for ref, one in due.items() if ref not in held_back}, spare, waiting)
