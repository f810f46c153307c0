"""A function's answer to `inferfleet doctor`: what it can and cannot do in its cluster. Nothing is changed."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

from inferfleet.adapters.kubernetes.kube import ApiError
from inferfleet.decide.cluster.doctor import access, claims, gateways, nodes, pools, router
from inferfleet.decide.cluster.live import is_ready
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.flows.cluster.router_reports import router_report
from inferfleet.model.api.doctor import Check, CheckResult, ClusterFunction, completed, failed, passed, unknown, unused
from inferfleet.model.base import Json
from inferfleet.model.engines import framework_of, metrics_port
from inferfleet.model.failure import Code, FailureError
from inferfleet.model.kinds import NODE, NODE_POOL, POD
from inferfleet.model.names import INSTALLATION, SERVING_PORT

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
MAY_I = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


def _read(context: ClusterContext, path: str, query: Json | None = None) -> Json | None:
    try:
        return context.kube.ask(f"read {path}", "GET", path, query)
    except ApiError as error:
        if error.status == 404:
            return None
        raise


def _rights(context: ClusterContext, function: ClusterFunction) -> CheckResult:
    def is_allowed(right: Json) -> bool:
        review = context.kube.ask("review a right", "POST", MAY_I, body={"spec": {"resourceAttributes": right}})
        return bool(review["status"]["allowed"])

    needed = access.needs(context.settings, context.cluster_id, function)
    with ThreadPoolExecutor(16) as pool:
        denied = [right for right, allowed in zip(needed, pool.map(is_allowed, needed), strict=True) if not allowed]
    return access.rights(context.cluster_id, len(needed), denied)


def _ready_servers(context: ClusterContext) -> Iterator[tuple[str, str, int]]:
    """Yields the namespace, name and metrics port of each ready pod."""
    selector = f"{INSTALLATION}={context.settings.installation}"
    for namespace in context.settings.allowed_namespaces:
        for pod in filter(is_ready, context.kube.each(POD, namespace, labelSelector=selector)):
            server = pod["spec"]["containers"][0]
            ports = {port.get("name"): port["containerPort"] for port in server.get("ports", [])}
            if port := metrics_port(framework_of(server["image"]), ports.get(SERVING_PORT, 0)):
                yield namespace, pod["metadata"]["name"], port


def _pod_proxy(context: ClusterContext) -> CheckResult:
    if (server := next(_ready_servers(context), None)) is None:
        return unknown("there is no ready pod to try", "deploy an endpoint, and run this again")
    namespace, pod, port = server
    try:
        context.kube.scrape(namespace, pod, port)
    except FailureError as error:
        if error.failure.code is Code.ACCESS_DENIED:
            return failed(error.failure.message, access.rbac_fix(context.cluster_id))
        if isinstance(error, ApiError) and error.status < 500:
            if error.detail:
                return unknown(error.failure.message, "run this again")
            return passed(f"{pod} answers on port {port}, though with HTTP {error.status} for /metrics")
        fix = f"let the cluster's security group reach the nodes on port {port}, and allow it in any NetworkPolicy"
        return failed(error.failure.message, fix)
    return passed(f"read /metrics of {pod}")


def _router(context: ClusterContext) -> list[CheckResult]:
    if not context.settings.router.enabled:
        return [unused("the setting `router` is off")]
    return router.router(context.settings, context.cluster_id, router_report(context, []))


def _tried(context: ClusterContext, check: Callable[[], CheckResult]) -> CheckResult:
    try:
        return check()
    except FailureError as error:
        fix = access.rbac_fix(context.cluster_id) if error.failure.code is Code.ACCESS_DENIED else "run this again"
        return unknown(f"not checked: {error.failure.message}", fix)


def _surroundings(context: ClusterContext) -> dict[str, list[CheckResult]]:
    cluster, namespaces = context.cluster, context.settings.allowed_namespaces
    routed_from = [*namespaces, context.settings.router_namespace] if context.settings.router.enabled else namespaces
    read, claim = cache(partial(_read, context)), cluster.model_claim
    listed = cache(lambda kind: list(context.kube.each(kind, "")))
    no_gateway = [unused("the settings name no gateway, so endpoints get only a Service")]
    routing = [_tried(context, partial(gateways.routing, read, one, routed_from)) for one in cluster.gateways]
    timeouts = [_tried(context, partial(gateways.idle_timeout, read, one)) for one in cluster.gateways]
    mounts = [_tried(context, partial(claims.shared_claim, read, claim, one)) for one in namespaces] if claim else []
    return {
        "gateway": routing or no_gateway,
        "idle timeout": timeouts or no_gateway,
        "gpu pools": [_tried(context, lambda: pools.accelerators(cluster.nodes, listed(NODE), listed(NODE_POOL)))],
        "disks": [_tried(context, lambda: nodes.disks(read, listed(NODE), listed(NODE_POOL)))],
        "pod identity": [_tried(context, partial(nodes.pod_identity, read, context.settings, context.cluster_id))],
        "volume claim": mounts or [unused("the settings name no model_claim")],
    }


def run_checks(context: ClusterContext, function: ClusterFunction) -> list[Check]:
    settings, cluster_id = context.settings, context.cluster_id
    # This check cannot fail, since the answer is read only if it reached the state table.
    found = {"route home": [passed(f"it reads and writes the state table in {settings.home_region}")]}
    groups = None
    try:
        groups = context.kube.ask("ask the API who we are", "POST", WHO_AM_I, body={})["status"]["userInfo"]["groups"]
    except FailureError as error:
        if error.failure.code is not Code.ACCESS_DENIED:
            found["reach"] = [access.unreachable(settings, cluster_id, error.failure.message)]
            return completed(settings, cluster_id, function, found)
    found["reach"] = [passed("the API answers, and its certificate verifies")]
    found["access entry"] = [access.identity(settings, cluster_id, function, groups)]
    if groups is not None:
        found["rbac"] = [_tried(context, partial(_rights, context, function))]
        found |= (
            {"pod proxy": [_tried(context, partial(_pod_proxy, context))], "router": _router(context)}
            if function == "survey"
            else _surroundings(context)
        )
    return completed(settings, cluster_id, function, found)
