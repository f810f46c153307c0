"""Traffic that a Gateway API controller splits by the weights of an HTTPRoute."""

from collections.abc import Iterable

from inferfleet.decide.cluster.live import condition
from inferfleet.decide.cluster.objects.builder import Builder
from inferfleet.decide.cluster.traffic.service import Traffic
from inferfleet.model.api.settings import Gateway
from inferfleet.model.base import Json
from inferfleet.model.failure import Code, Failure, failure
from inferfleet.model.kinds import GATEWAY_CLASS, GRANT, ROUTE, SERVICE, Kind, Objects, Ref
from inferfleet.model.names import SERVICE_PORT
from inferfleet.model.state.assignment import RevisionAssignment

CLOSED = "/.withheld"


def route_weights(revisions: Iterable[RevisionAssignment]) -> dict[str, int]:
    """Weights are percentages if those are whole, and else thousandths, since AWS's load balancer takes at most 999."""
    weights = {assigned.revision: assigned.weight for assigned in revisions}
    if all(abs(weight - round(weight)) < 1e-6 for weight in weights.values()):
        return {revision: round(weight) for revision, weight in weights.items()}
    return {revision: min(max(round(weight * 10), 1), 999) if weight else 0 for revision, weight in weights.items()}


def routed_path(objects: Objects) -> str | None:
    """The path of an endpoint's HTTPRoute, as the cluster has it."""
    rules = (rule for ref, live in objects.items() if ref.kind is ROUTE for rule in live["spec"].get("rules", []))
    paths = (match.get("path", {}).get("value", "") for rule in rules for match in rule.get("matches", []))
    return next((path.removesuffix(CLOSED) for path in paths), None)


class RouteTraffic(Traffic):
    owned: tuple[Kind, ...] = (ROUTE, GRANT)
    inspected: tuple[Kind, ...] = (GATEWAY_CLASS,)
    # Gateways cut requests after as little as 15 s unless told otherwise.
    request_timeout: str | None = "1h"

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def add_objects(self, build: Builder) -> None:
        served = [assigned for assigned in build.assignment.kept if assigned.served]
        for namespace, revision in build.fronts(served).items():
            withheld = any(one.withheld for one in served if one.revision == revision)
            front = build.service(revision, build.no_pods if withheld else None)
            build.add(Ref(SERVICE, namespace, build.assignment.endpoint), front)
            self._add_route(build, namespace)

    def _add_route(self, build: Builder, namespace: str) -> None:
        assignment, gateway, backends = build.assignment, self._gateway, []
        weights = route_weights(assignment.kept)
        for assigned in assignment.kept:
            service, weight = build.ref(SERVICE, assigned.revision), weights[assigned.revision]
            backend = {"group": "", "kind": SERVICE.name, "name": service.name, "port": SERVICE_PORT, "weight": weight}
            if service.namespace != namespace:
                if assigned.served and not assigned.weight and assigned.revision != assignment.promoted:
                    continue
                backend["namespace"] = service.namespace
                _add_grant(build, namespace, assigned.revision)
            backends.append(backend)
        # The schema's defaults are spelled out, since these lists can only be compared whole.
        parent = {"group": ROUTE.group, "kind": "Gateway", "name": gateway.name, "namespace": gateway.namespace}
        rewrite = {"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/"}}
        # A route cannot have only weights of 0, and an ALB's pods turn ready only behind one. So it is moved aside.
        closed = any(one.withheld and one.weight for one in assignment.kept)
        rule = {
            "matches": [{"path": {"type": "PathPrefix", "value": assignment.path + CLOSED * closed}}],
            "filters": [{"type": "URLRewrite", "urlRewrite": rewrite}],
            "backendRefs": backends,
            **({"timeouts": {"request": self.request_timeout}} if self.request_timeout else {}),
        }
        parents = [parent | {"sectionName": gateway.section_name} if gateway.section_name else parent]
        build.add(Ref(ROUTE, namespace, assignment.endpoint), {"parentRefs": parents, "rules": [rule]})

    def failure(self, expected: list[Ref], live: Objects) -> Failure | None:
        return next(filter(None, (self._refusal(ref, live.get(ref)) for ref in expected if ref.kind is ROUTE)), None)

    def _refusal(self, ref: Ref, route: Json | None) -> Failure | None:
        if route is None:
            return failure(Code.ROUTE_PENDING, f"{ref} was deleted")
        gateway = self._gateway
        answers = [
            condition(parent, kind)
            for parent in route.get("status", {}).get("parents", [])
            if parent["parentRef"]["name"] == gateway.name
            and parent["parentRef"].get("namespace", ref.namespace) == gateway.namespace
            for kind in ("Accepted", "ResolvedRefs")
        ]
        fresh = [answer for answer in answers if answer.get("observedGeneration") == route["metadata"]["generation"]]
        true = {answer["type"] for answer in fresh if answer["status"] == "True"}
        # A gateway may answer once per listener, and one that takes the route is enough.
        for answer in fresh:
            if answer["status"] == "False" and answer["type"] not in true:
                why = f"{answer.get('reason')}: {answer.get('message', '')}"
                return failure(Code.ROUTE_REJECTED, f"gateway {gateway.key} refuses {ref}: {why}")
        if "Accepted" in true:
            return None
        return failure(Code.ROUTE_PENDING, f"gateway {gateway.key} has not accepted {ref}")


def _add_grant(build: Builder, route_namespace: str, revision: str) -> None:
    ref = build.ref(GRANT, revision)
    earlier = build.objects[ref]["spec"]["from"] if ref in build.objects else []
    source = {"group": ROUTE.group, "kind": ROUTE.name, "namespace": route_namespace}
    target = {"group": "", "kind": SERVICE.name, "name": ref.name}
    build.add(ref, {"from": [*earlier, source], "to": [target]}, revision)
