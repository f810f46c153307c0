"""The disruption budget: one for an endpoint's pods in a namespace, whatever workloads they are spread over.

Kubernetes cannot total the scale of such a mix while it changes, so `minAvailable` is a number that we compute.
"""

from collections import defaultdict
from dataclasses import dataclass

from inferfleet.decide.cluster.objects.workloads import workloads
from inferfleet.model.base import Json
from inferfleet.model.names import REVISION
from inferfleet.model.state.assignment import Assignment, Work


@dataclass
class Expected:
    """What should be ready in one namespace, or should become so."""

    replicas: int = 0
    pods: int = 0
    standby_pods: int = 0
    lost: int = 0
    stray_pods: int = 0
    """The most pods of lost groups that may still be ready. Kubernetes counts them, though they serve nothing."""


def expected_replicas(work: Work) -> dict[str, Expected]:
    """By namespace. Spot pods that are covered, vacancies and groups that gave their GPUs back are not expected."""
    found: dict[str, Expected] = defaultdict(Expected)
    for assigned in work.assignment.kept:
        rendering = work.renderings[assigned.revision]
        running = sum(one.replicas - one.vacancies for one in workloads(work.assignment.endpoint, assigned, rendering))
        replicas = max(min(assigned.replicas - assigned.lost, running), 0)
        expected = found[rendering.namespace]
        expected.replicas += replicas
        expected.pods += replicas * rendering.pods_per_replica
        expected.standby_pods += min(assigned.standby, running - replicas) * rendering.pods_per_replica
        expected.lost += assigned.lost
        expected.stray_pods += assigned.lost * (rendering.pods_per_replica - 1)
    return found


def budget_spec(assignment: Assignment, expected: Expected, owner: dict[str, str]) -> Json:
    if expected.replicas > 1:
        least = expected.pods + expected.standby_pods - 1
    elif expected.replicas and not assignment.evictable:
        least = max(expected.pods + expected.standby_pods - 1, expected.pods) + expected.stray_pods
    else:
        least = 0
    # `IfHealthyBudget` keeps a loading pod until enough others serve. It would keep a failed pod for ever, and it
    # refuses to evict an unready pod even when `minAvailable` is 0.
    policy = "IfHealthyBudget" if least and not expected.lost else "AlwaysAllow"
    # The pods of Jobs have no revision.
    selector = {"matchLabels": owner, "matchExpressions": [{"key": REVISION, "operator": "Exists"}]}
    return {"selector": selector, "minAvailable": least, "unhealthyPodEvictionPolicy": policy}
