"""Traffic that a Gateway API controller splits by the weights of an HTTPRoute."""

from collections.abc import Iterable

from inferfleet.decide.cluster.live import condition
from inferfleet.decide.cluster.objects.builder import Builder
from inferfleet.decide.cluster.router.status import RouterReport
from inferfleet.decide.cluster.traffic.service import Traffic
from inferfleet.model.api.item import PATH_ROOT
from inferfleet.model.api.settings import Gateway
from inferfleet.model.base import Json
from inferfleet.model.failure import Code, Failure, failure
from inferfleet.model.kinds import GATEWAY_CLASS, GRANT, ROUTE, SERVICE, Kind, Objects, Ref
from inferfleet.model.names import SERVICE_PORT, digest
from inferfleet.model.state.assignment import RevisionAssignment
from inferfleet.router.table import API_PATH, OWN_PATH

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
        for namespace in build.add_promoted_services():
            self._add_route(build, namespace)

    def router_objects(self, service: Ref, shutdown_seconds: int) -> dict[Ref, Json]:
        """The specs that lead the gateway to the router. The longer paths win over a route of the user's for `/`."""
        backend = {"group": "", "kind": SERVICE.name, "name": service.name, "port": SERVICE_PORT, "weight": 1}
        matches = [_prefix(path) for path in (API_PATH, PATH_ROOT, OWN_PATH, "/")]
        return {self.router_route(service): self._route({"matches": matches, "backendRefs": [backend]})}

    def router_route(self, service: Ref) -> Ref:
        return Ref(ROUTE, service.namespace, f"{service.name}-{digest(self._gateway.key)}")

    def _route(self, rule: Json) -> Json:
        """The schema's defaults are spelled out, since these lists can only be compared whole."""
        gateway, timeouts = self._gateway, {"timeouts": {"request": self.request_timeout}}
        parent = {"group": ROUTE.group, "kind": "Gateway", "name": gateway.name, "namespace": gateway.namespace}
        parent |= {"sectionName": gateway.section_name} if gateway.section_name else {}
        return {"parentRefs": [parent], "rules": [rule | timeouts if self.request_timeout else rule]}

    def _add_route(self, build: Builder, namespace: str) -> None:
        assignment, backends = build.assignment, []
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
        rewrite = {"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/"}}
        # A route cannot have only weights of 0, and an ALB's pods turn ready only behind one. So it is moved aside.
        closed = any(one.withheld and one.weight for one in assignment.kept)
        rule = {
            "matches": [_prefix(assignment.path + CLOSED * closed)],
            "filters": [{"type": "URLRewrite", "urlRewrite": rewrite}],
            "backendRefs": backends,
        }
        build.add(Ref(ROUTE, namespace, assignment.endpoint), self._route(rule))

    def failure(self, expected: list[Ref], live: Objects, routers: RouterReport | None) -> Failure | None:
        return next(filter(None, (self.refusal(ref, live.get(ref)) for ref in expected if ref.kind is ROUTE)), None)

    def refusal(self, ref: Ref, route: Json | None) -> Failure | None:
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


def _prefix(path: str) -> Json:
    return {"path": {"type": "PathPrefix", "value": path}}


def _add_grant(build: Builder, route_namespace: str, revision: str) -> None:
    ref = build.ref(GRANT, revision)
    earlier = build.objects[ref]["spec"]["from"] if ref in build.objects else []
    source = {"group": ROUTE.group, "kind": ROUTE.name, "namespace": route_namespace}
    target = {"group": "", "kind": SERVICE.name, "name": ref.name}
    build.add(ref, {"from": [*earlier, source], "to": [target]}, revision)
