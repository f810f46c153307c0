"""What runs a revision's pods: a Deployment, or a LeaderWorkerSet for gangs; for `mixed`, one of each capacity type."""

from typing import NamedTuple

from inferfleet.decide.render.patches import merge
from inferfleet.model import kinds
from inferfleet.model.base import Json
from inferfleet.model.kinds import Ref
from inferfleet.model.names import CAPACITY, revision_name
from inferfleet.model.state.assignment import Rendering, RevisionAssignment


class Workload(NamedTuple):
    ref: Ref
    replicas: int
    capacity: str
    """Its pods' `CAPACITY` label; empty unless the revision is mixed."""
    vacancies: int
    """How many of `replicas` are unready groups that nobody waits for."""


def workloads(endpoint: str, assigned: RevisionAssignment, rendering: Rendering) -> list[Workload]:
    # A LeaderWorkerSet makes a Service of its own name, and StatefulSets whose names must be shorter still.
    gang = rendering.gang is not None
    kind = kinds.GANG if gang else kinds.DEPLOYMENT
    name = (
        f"{revision_name(endpoint[:24], assigned.revision)}-gang"
        if gang
        else revision_name(endpoint, assigned.revision)
    )
    mixed = {"on-demand": assigned.on_demand, "spot": assigned.spot}
    found = []
    for capacity, count in (mixed if rendering.spot else {"": assigned.replicas + assigned.standby}).items():
        vacancies = assigned.vacancies.get(capacity, 0)
        replicas = min(count + vacancies, assigned.limits.get(capacity, count + vacancies))
        ref = Ref(kind, rendering.namespace, f"{name}-spot" if capacity == "spot" else name)
        found.append(Workload(ref, replicas, capacity, min(vacancies, replicas)))
    return found


def workload_spec(workload: Workload, rendering: Rendering, labels: dict[str, str]) -> Json:
    """We never change a template; the strategies are for `kubectl rollout restart` and for undoing edits."""
    variant = rendering.spot if workload.capacity == "spot" else None
    template = merge(rendering.template, variant) if variant else rendering.template
    if gang := rendering.gang:
        return {
            "replicas": workload.replicas,
            "startupPolicy": "LeaderCreated",
            "leaderWorkerTemplate": {
                "size": gang.size,
                "restartPolicy": "RecreateGroupOnPodRestart",
                "leaderTemplate": template,
                "workerTemplate": merge(gang.worker, variant) if variant else gang.worker,
            },
        }
    return {
        "replicas": workload.replicas,
        "selector": {"matchLabels": labels | ({CAPACITY: workload.capacity} if workload.capacity else {})},
        "template": template,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "progressDeadlineSeconds": rendering.startup_seconds + 600,
        "revisionHistoryLimit": 2,
    }
