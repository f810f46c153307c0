"""Traffic that AWS's load balancer controller splits: an HTTPRoute, and a target group for each revision."""

from inferfleet.decide.cluster.live import labels_of
from inferfleet.decide.cluster.objects.builder import Builder
from inferfleet.decide.cluster.traffic.route import RouteTraffic
from inferfleet.decide.cluster.traffic.service import ListObjects
from inferfleet.model.api.settings import Timings
from inferfleet.model.base import Json
from inferfleet.model.failure import Code, Failure, failure
from inferfleet.model.kinds import BINDING, LOAD_BALANCER, TARGET_GROUP, Objects, Ref
from inferfleet.model.names import INSTANCE, REVISION, revision_name
from inferfleet.router.table import HEALTH_PATH

LONGEST_DEREGISTRATION = 3600
# A load balancer's nodes follow its rules only after a while, so a drain takes this many times as long.
DRAIN_FACTOR = 4


class AlbTraffic(RouteTraffic):
    owned = (*RouteTraffic.owned, TARGET_GROUP)
    listed = (BINDING,)
    inspected = (*RouteTraffic.inspected, LOAD_BALANCER)
    # The controller does not support timeouts on a route.
    request_timeout = None
    has_balancer = True

    def add_objects(self, build: Builder) -> None:
        for assigned in build.assignment.kept:
            ref = build.ref(TARGET_GROUP, assigned.revision)
            rendering = build.renderings[assigned.revision]
            build.add(
                ref, _target_group(ref.name, rendering.health_path, rendering.shutdown_seconds), assigned.revision
            )
        super().add_objects(build)

    def router_objects(self, service: Ref, shutdown_seconds: int) -> dict[Ref, Json]:
        group = _target_group(service.name, HEALTH_PATH, shutdown_seconds)
        return {service._replace(kind=TARGET_GROUP): group} | super().router_objects(service, shutdown_seconds)

    def held_back(self, starting: Objects, list_objects: ListObjects) -> dict[Ref, Failure]:
        """A pod gets its readiness gate only if its Service is bound to a target group when the pod is created."""
        bound = {
            (namespace, binding["spec"]["serviceRef"]["name"])
            for namespace in {ref.namespace for ref in starting}
            for binding in list_objects(BINDING, namespace)
        }
        return {
            ref: failure(Code.BINDING_PENDING, f"waiting for the load balancer controller to bind the Service of {ref}")
            for ref, wanted in starting.items()
            if (ref.namespace, revision_name(labels_of(wanted)[INSTANCE], labels_of(wanted)[REVISION])) not in bound
        }

    def drain_seconds(self, timings: Timings) -> float:
        return DRAIN_FACTOR * timings.drain_seconds


def _target_group(service: str, health_path: str, shutdown_seconds: int) -> Json:
    attributes = {
        "deregistration_delay.timeout_seconds": str(min(shutdown_seconds, LONGEST_DEREGISTRATION)),
        "load_balancing.algorithm.type": "least_outstanding_requests",
    }
    health = {
        "healthCheckPath": health_path,
        "healthCheckInterval": 10,
        "healthCheckTimeout": 5,
        "healthyThresholdCount": 2,
        "unhealthyThresholdCount": 3,
    }
    return {
        "targetReference": {"name": service},
        "defaultConfiguration": {
            "targetType": "ip",
            "healthCheckConfig": health,
            "targetGroupAttributes": [{"key": key, "value": value} for key, value in attributes.items()],
        },
    }
