"""What `kubectl drain` and Karpenter do, a step at a time."""

import contextlib

from inferfleet.model import kinds
from inferfleet_sandbox.remote import NAMESPACE, until
from tests.e2e.harness import US


def evict(fleet, pod):
    """Whether the API lets the pod go."""
    name = pod["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    try:
        fleet.clusters[US].request("POST", f"{kinds.POD.path(NAMESPACE)}/{name}/eviction", eviction)
    except RuntimeError as error:
        if "disruption budget" not in str(error):
            raise
        return False
    return True


def budget_counts(endpoint, healthy, allowed):
    """Waits until Kubernetes has counted that many healthy pods and allowed disruptions."""

    def counted():
        (budget,) = endpoint.objects(kinds.BUDGET)
        wanted = {"observedGeneration": budget["metadata"]["generation"], "currentHealthy": healthy}
        return (wanted | {"disruptionsAllowed": allowed}).items() <= budget["status"].items()

    until(lambda: endpoint.objects(kinds.BUDGET) and counted())


@contextlib.contextmanager
def cordoned(fleet, node):
    fleet.clusters[US].patch(kinds.NODE, node, {"spec": {"unschedulable": True}}, namespace="")
    try:
        yield
    finally:
        fleet.clusters[US].patch(kinds.NODE, node, {"spec": {"unschedulable": False}}, namespace="")
