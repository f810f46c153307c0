"""Whether a gateway will take our routes, and let a long generation finish."""

from inferfleet.decide.cluster.doctor import Read
from inferfleet.decide.cluster.traffic import traffic_through
from inferfleet.model.api.doctor import CheckResult, failed, passed, unknown
from inferfleet.model.api.settings import Gateway
from inferfleet.model.base import Json
from inferfleet.model.kinds import ROUTE, TARGET_GROUP

API = f"/apis/{ROUTE.api_version}"
LOAD_BALANCER_CONTROLLER = "gateway.k8s.aws/alb"
# The `controller` that the settings must name for a GatewayClass, where that is not `generic`.
SETTINGS = {LOAD_BALANCER_CONTROLLER: "alb", "eks.amazonaws.com/gateway-alb": "alb"}
IDLE_TIMEOUT = "idle_timeout.timeout_seconds"
ALB_IDLE_SECONDS = 60


def _objects(read: Read, gateway: Gateway) -> tuple[Json | None, Json | None]:
    live = read(f"{API}/namespaces/{gateway.namespace}/gateways/{gateway.name}")
    return live, read(f"{API}/gatewayclasses/{live['spec']['gatewayClassName']}") if live else None


def _selects(selector: Json, labels: dict[str, str]) -> bool:
    def holds(term: Json) -> bool:
        operator: str = term["operator"]
        if operator in ("Exists", "DoesNotExist"):
            return (term["key"] in labels) == (operator == "Exists")
        return (labels.get(term["key"]) in term.get("values", [])) == (operator == "In")

    exact = selector.get("matchLabels", {}).items() <= labels.items()
    return exact and all(map(holds, selector.get("matchExpressions", [])))


def _admits(read: Read, gateway: Gateway, listener: Json, namespace: str) -> bool:
    allowed = listener.get("allowedRoutes", {})
    if allowed.get("kinds") and all(kind["kind"] != ROUTE.name for kind in allowed["kinds"]):
        return False
    rule = allowed.get("namespaces", {})
    if rule.get("from") == "Selector":
        found = read(f"/api/v1/namespaces/{namespace}")
        return found is not None and _selects(rule.get("selector", {}), found["metadata"].get("labels", {}))
    return rule.get("from") == "All" or (rule.get("from", "Same") == "Same" and namespace == gateway.namespace)


def routing(read: Read, gateway: Gateway, namespaces: list[str]) -> CheckResult:
    key = gateway.key
    for kind in traffic_through(gateway).owned:
        served = read(f"/apis/{kind.api_version}") or {}
        if all(resource["name"] != kind.plural for resource in served.get("resources", [])):
            owner = "AWS Load Balancer Controller's" if kind is TARGET_GROUP else "Gateway API's"
            return failed(f"the cluster has no {kind.name} {kind.api_version}", f"install or upgrade the {owner} CRDs")
    live, of_class = _objects(read, gateway)
    if live is None:
        return failed(f"there is no Gateway {key}", "create it, or correct `gateways` in the settings and deploy")
    if of_class is None:
        return failed(f"{key} names the missing GatewayClass {live['spec']['gatewayClassName']}", "create that class")
    controller = of_class["spec"]["controllerName"]
    if (setting := SETTINGS.get(controller, "generic")) != gateway.controller:
        fix = f"set its `controller` to {setting} in the settings, and deploy"
        return failed(f"{key} is run by {controller}, but the settings say {gateway.controller}", fix)
    listeners = [
        one
        for one in live["spec"]["listeners"]
        if one["protocol"] in ("HTTP", "HTTPS") and gateway.section_name in (None, one["name"])
    ]
    if not listeners:
        named = f" named {gateway.section_name}" if gateway.section_name else ""
        return failed(f"{key} has no HTTP or HTTPS listener{named}", "add one, or correct `section_name`")
    if shut := [name for name in namespaces if not any(_admits(read, gateway, one, name) for one in listeners)]:
        fix = "set the listener's allowedRoutes.namespaces.from to All, or to a Selector that matches"
        return failed(f"{key} admits no routes from {', '.join(shut)}", fix)
    conditions = {one["type"]: one for one in live.get("status", {}).get("conditions", [])}
    if (programmed := conditions.get("Programmed", {})).get("status") != "True":
        why = programmed.get("message") or "its controller has not answered"
        return failed(f"{key} is not programmed: {why[:300]}", f"check that {controller} runs, and read its log")
    return passed(f"{key} is programmed, and admits routes from every allowed namespace")


def _configuration(read: Read, reference: Json | None, namespace: str) -> Json | None:
    """The configuration's spec, which is empty with no reference, and None if the reference leads nowhere."""
    if not reference:
        return {}
    where = f"namespaces/{reference.get('namespace') or namespace}/loadbalancerconfigurations/{reference['name']}"
    found = read(f"/apis/{TARGET_GROUP.api_version}/{where}")
    return None if found is None else found.get("spec", {})


def idle_timeout(read: Read, gateway: Gateway) -> CheckResult:
    key, (live, of_class) = gateway.key, _objects(read, gateway)
    if live is None or of_class is None:
        return unknown(f"not checked: {key} or its class is missing")
    if (controller := of_class["spec"]["controllerName"]) != LOAD_BALANCER_CONTROLLER:
        timeout = traffic_through(gateway).request_timeout
        asks = f"; routes ask for a request timeout of {timeout}" if timeout else ""
        fix = "check that it, and any load balancer before it, waits out your longest answer that is not streamed"
        return unknown(f"the idle timeout of {controller} cannot be read{asks}", fix)
    own = _configuration(read, live["spec"].get("infrastructure", {}).get("parametersRef"), gateway.namespace)
    shared = _configuration(read, of_class["spec"].get("parametersRef"), gateway.namespace)
    if own is None or shared is None:
        return failed(f"{key} or its class names a missing LoadBalancerConfiguration", "create it")
    weakest_first = (shared, own) if shared.get("mergingMode") == "prefer-gateway" else (own, shared)
    attributes = {one["key"]: one["value"] for spec in weakest_first for one in spec.get("loadBalancerAttributes", [])}
    seconds = str(attributes.get(IDLE_TIMEOUT, ALB_IDLE_SECONDS))
    if seconds.isdecimal() and int(seconds) > ALB_IDLE_SECONDS:
        return passed(f"{key} waits {seconds} s for an answer")
    return failed(
        f"{key} cuts an answer that is silent for {seconds} s, as a long one that is not streamed is",
        f'add {{key: {IDLE_TIMEOUT}, value: "3600"}} to loadBalancerAttributes in its LoadBalancerConfiguration',
    )
