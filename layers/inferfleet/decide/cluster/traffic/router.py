"""Traffic that the router splits, by an entry in its table."""

from inferfleet.decide.cluster.objects.builder import Builder
from inferfleet.decide.cluster.router.route import route_of
from inferfleet.decide.cluster.router.status import RouterReport
from inferfleet.decide.cluster.traffic.service import ListObjects, Traffic
from inferfleet.model.api.settings import Timings
from inferfleet.model.failure import Failure
from inferfleet.model.kinds import CONFIG_MAP, Objects, Ref
from inferfleet.model.state.assignment import Assignment
from inferfleet.router import table


class RouterTraffic(Traffic):
    def __init__(self, assignment: Assignment, direct: Traffic) -> None:
        """`direct` is the way without the router, which exists beside it during a handover."""
        self._assignment, self._direct = assignment, None if assignment.through_router else direct
        self.has_balancer = self._direct is not None and direct.has_balancer

    def add_objects(self, build: Builder) -> None:
        if self._direct:
            self._direct.add_objects(build)
        else:
            build.add_promoted_services()
        if route := route_of(build):
            ref = Ref(CONFIG_MAP, route.namespace, f"inferfleet-route-{route.endpoint}")
            build.add(ref, {table.ENTRY_FILE: table.dumps(route)}, labels={table.ENTRY_LABEL: "route"})

    def held_back(self, starting: Objects, list_objects: ListObjects) -> dict[Ref, Failure]:
        return self._direct.held_back(starting, list_objects) if self._direct else {}

    def failure(self, expected: list[Ref], live: Objects, routers: RouterReport | None) -> Failure | None:
        assignment = self._assignment
        refusal = self._direct.failure(expected, live, routers) if self._direct else None
        # A router that is broken must not keep an endpoint from leaving it.
        leaving = assignment.router is not None and assignment.router.handover == "from_router"
        if refusal or leaving or routers is None or not assignment.kept:
            return refusal
        return routers.lag(assignment.endpoint, assignment.generation)

    def drain_seconds(self, timings: Timings) -> float:
        return self._direct.drain_seconds(timings) if self._direct else timings.drain_seconds
