"""What workloads remember in their annotations, so that the control plane can adopt them after losing its state."""

import json
from typing import TypeVar

from inferfleet.decide.cluster.live import annotations_of, generation_of
from inferfleet.model.kinds import CONFIG_MAP, WORKLOADS, Objects, Ref
from inferfleet.model.names import ASSIGNED, RENDERING, SCALED, SOURCE, revision_name
from inferfleet.model.state.assignment import (
    Assignment,
    Rendering,
    RevisionAssignment,
    RevisionSource,
    ScaledCount,
    Work,
)
from inferfleet.model.state.base import Stored
from inferfleet.model.state.observation import Found

# Kubernetes allows an object 256 KiB of annotations, and other tools add theirs.
MOST_BYTES = 240 << 10
_ALWAYS = {"revision", "replicas", "weight", "served", "on_demand", "spot"}
_IF_SET = ("standby", "vacancies", "withheld", "cover")

S = TypeVar("S", bound=Stored)


def memory_of(work: Work, assigned: RevisionAssignment) -> dict[str, str]:
    assignment = work.assignment
    role = {
        "slot": assigned.model_dump(include=_ALWAYS | {name for name in _IF_SET if getattr(assigned, name)}),
        "promoted": assigned.revision == assignment.promoted,
        "gateway": assignment.gateway and assignment.gateway.key,
        **({"routed": True} if assignment.through_router else {}),
    }
    records = {
        RENDERING: work.renderings[assigned.revision],
        SCALED: assignment.scaled,
        SOURCE: work.sources.get(assigned.revision),
    }
    memory = {key: record.model_dump_json(exclude_defaults=True) for key, record in records.items() if record}
    memory[ASSIGNED] = json.dumps(role)
    if sum(len(text.encode()) for text in memory.values()) > MOST_BYTES:
        # Without its source a revision can still be adopted, though not taken to another cluster.
        memory.pop(SOURCE, None)
    return memory


def unaccounted(assignment: Assignment, live: Objects) -> list[Found]:
    """Every revision in the cluster, if any of them was written by a history that the assignment does not know."""
    running = [ref for ref in live if ref.kind in WORKLOADS]
    if all(generation_of(live[ref]) in assignment.issued for ref in running):
        return []
    described = [found for ref in running if (found := _described(assignment.endpoint, ref, live))]
    return [] if all(found.generation in assignment.issued for found in described) else described


def _described(endpoint: str, ref: Ref, live: Objects) -> Found | None:
    annotations = annotations_of(live[ref])
    try:
        role = json.loads(annotations[ASSIGNED])
        assigned = RevisionAssignment.model_validate(role["slot"])
        config = live.get(Ref(CONFIG_MAP, ref.namespace, revision_name(endpoint, assigned.revision)), {})
        return Found(
            generation=generation_of(live[ref]),
            assigned=assigned,
            promoted=role["promoted"],
            gateway=role["gateway"],
            routed=role.get("routed", False),
            rendering=Rendering.model_validate_json(annotations[RENDERING]),
            files=config.get("data", {}),
            source=_optional(RevisionSource, annotations.get(SOURCE)),
            scaled=_optional(ScaledCount, annotations.get(SCALED)),
        )
    except (KeyError, TypeError, ValueError):
        return None


def _optional(model: type[S], text: str | None) -> S | None:
    try:
        return model.model_validate_json(text) if text else None
    except ValueError:
        return None
