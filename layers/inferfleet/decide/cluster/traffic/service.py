"""The interface that hides how traffic is split, with the behaviour of a cluster that has no gateway."""

from collections.abc import Callable

from inferfleet.decide.cluster.objects.builder import Builder
from inferfleet.decide.cluster.router.status import RouterReport
from inferfleet.model.api.settings import Timings
from inferfleet.model.base import Json
from inferfleet.model.failure import Failure
from inferfleet.model.kinds import SERVICE, Kind, Objects, Ref

ListObjects = Callable[[Kind, str], list[Json]]
"""Lists a kind in a namespace."""


class Traffic:
    """One Service selects every revision, so each takes a share that follows its ready pods."""

    owned: tuple[Kind, ...] = ()
    """The kinds that `add_objects` writes, beside Services."""
    listed: tuple[Kind, ...] = ()
    """The kinds that `held_back` lists, and that lead to the load balancer."""
    inspected: tuple[Kind, ...] = ()
    """The kinds that `doctor` reads, beside the Gateway."""
    request_timeout: str | None = None
    has_balancer = False
    """Whether a load balancer of AWS splits the requests. Weights are then in force only once AWS shows them."""

    def add_objects(self, build: Builder) -> None:
        """Adds what leads requests to the revisions' Services or pods."""
        for namespace, revision in build.fronts(build.assignment.kept).items():
            here = [one for one in build.assignment.kept if build.renderings[one.revision].namespace == namespace]
            selecting = build.selector()
            if any(one.withheld for one in here):
                # A selector cannot leave one revision out, so it names the one that is to serve meanwhile.
                others = sorted((one for one in here if not one.withheld), key=lambda one: (one.weight, one.replicas))
                selecting = build.selector(others[-1].revision) if others else build.no_pods
            build.add(Ref(SERVICE, namespace, build.assignment.endpoint), build.service(revision, selecting))

    def held_back(self, starting: Objects, list_objects: ListObjects) -> dict[Ref, Failure]:
        """Which of the workloads that are about to get their first pods must wait, and why."""
        return {}

    def failure(self, expected: list[Ref], live: Objects, routers: RouterReport | None) -> Failure | None:
        """Why the weights are not in force. `expected` are the endpoint's objects that should exist by now.

        `routers` is None if they were not asked, since they have been seen with this very assignment.
        """
        return None

    def drain_seconds(self, timings: Timings) -> float:
        """How long requests may still reach a revision after its weight fell."""
        return timings.drain_seconds
