"""A function's answer to `inferfleet doctor`: what it can and cannot do in its cluster. Nothing is changed."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

from inferfleet.adapters.kubernetes.kube import PAGE, ApiError
from inferfleet.decide.cluster.doctor import access, claims, gateways, pools
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.model.api.doctor import Check, CheckResult, ClusterFunction, completed, failed, passed, unknown, unused
from inferfleet.model.base import Json
from inferfleet.model.engines import ENGINES, framework_of
from inferfleet.model.failure import Code, FailureError
from inferfleet.model.kinds import POD
from inferfleet.model.names import INSTALLATION, SERVING_PORT

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
MAY_I = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


def _read(side: ClusterContext, path: str, query: Json | None = None) -> Json | None:
    try:
        return side.kube.ask(f"read {path}", "GET", path, query)
    except ApiError as error:
        if error.status == 404:
            return None
        raise


def _all(side: ClusterContext, path: str) -> Iterator[Json]:
    query: Json = {"limit": PAGE}
    while page := _read(side, path, query):
        yield from page["items"] or []
        if not (token := page["metadata"].get("continue")):
            return
        query["continue"] = token


def _rights(side: ClusterContext, function: ClusterFunction) -> CheckResult:
    def is_allowed(right: Json) -> bool:
        review = side.kube.ask("review a right", "POST", MAY_I, body={"spec": {"resourceAttributes": right}})
        return bool(review["status"]["allowed"])

    needed = access.needs(side.settings, side.region, function)
    with ThreadPoolExecutor(16) as pool:
        denied = [right for right, allowed in zip(needed, pool.map(is_allowed, needed), strict=True) if not allowed]
    return access.rights(side.region, len(needed), denied)


def _ready_servers(side: ClusterContext) -> Iterator[tuple[str, str, int]]:
    """Namespace, pod and metrics port."""
    selector = f"{INSTALLATION}={side.settings.installation}"
    for namespace in side.settings.allowed_namespaces:
        for pod in next(side.kube.pages(POD, namespace, labelSelector=selector))["items"] or []:
            conditions = {one["type"]: one["status"] for one in pod["status"].get("conditions", [])}
            server = pod["spec"]["containers"][0]
            metrics = ENGINES[framework_of(server["image"])].metrics
            ports = {port.get("name"): port["containerPort"] for port in server.get("ports", [])}
            port = (metrics and metrics.port) or ports.get(SERVING_PORT)
            if port and conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]:
                yield namespace, pod["metadata"]["name"], port


def _pod_proxy(side: ClusterContext) -> CheckResult:
    if (server := next(_ready_servers(side), None)) is None:
        return unknown("there is no ready pod to try", "deploy an endpoint, and run this again")
    namespace, pod, port = server
    try:
        side.kube.scrape(namespace, pod, port)
    except FailureError as error:
        if error.failure.code is Code.ACCESS_DENIED:
            return failed(error.failure.message, access.rbac_fix(side.region))
        if isinstance(error, ApiError) and error.status < 500:
            if error.detail:
                return unknown(error.failure.message, "run this again")
            return passed(f"{pod} answers on port {port}, though with HTTP {error.status} for /metrics")
        fix = f"let the cluster's security group reach the nodes on port {port}, and allow it in any NetworkPolicy"
        return failed(error.failure.message, fix)
    return passed(f"read /metrics of {pod}")


def _tried(side: ClusterContext, check: Callable[[], CheckResult]) -> CheckResult:
    try:
        return check()
    except FailureError as error:
        fix = access.rbac_fix(side.region) if error.failure.code is Code.ACCESS_DENIED else "run this again"
        return unknown(f"not checked: {error.failure.message}", fix)


def _surroundings(side: ClusterContext) -> dict[str, list[CheckResult]]:
    cluster, namespaces = side.settings.clusters[side.region], side.settings.allowed_namespaces
    read, claim = cache(partial(_read, side)), cluster.model_claim
    nodes, node_pools = _all(side, "/api/v1/nodes"), _all(side, "/apis/karpenter.sh/v1/nodepools")
    no_gateway = [unused("the settings name no gateway, so endpoints get only a Service")]
    routing = [_tried(side, partial(gateways.routing, read, one, namespaces)) for one in cluster.gateways]
    timeouts = [_tried(side, partial(gateways.idle_timeout, read, one)) for one in cluster.gateways]
    mounts = [_tried(side, partial(claims.shared_claim, read, claim, one)) for one in namespaces] if claim else []
    return {
        "gateway": routing or no_gateway,
        "idle timeout": timeouts or no_gateway,
        "gpu pools": [_tried(side, partial(pools.accelerators, cluster.nodes, nodes, node_pools))],
        "volume claim": mounts or [unused("the settings name no model_claim")],
    }


def examine(side: ClusterContext, function: ClusterFunction) -> list[Check]:
    settings, region = side.settings, side.region
    # Only an answer that has come home is ever read.
    found = {"route home": [passed(f"it reads and writes the state table in {settings.home_region}")]}
    groups = None
    try:
        groups = side.kube.ask("ask the API who we are", "POST", WHO_AM_I, body={})["status"]["userInfo"]["groups"]
    except FailureError as error:
        if error.failure.code is not Code.ACCESS_DENIED:
            found["reach"] = [access.unreachable(settings, region, error.failure.message)]
            return completed(region, function, found)
    found["reach"] = [passed("the API answers, and its certificate verifies")]
    found["access entry"] = [access.identity(settings, region, function, groups)]
    if groups is not None:
        found["rbac"] = [_tried(side, partial(_rights, side, function))]
        found |= (
            {"pod proxy": [_tried(side, partial(_pod_proxy, side))]} if function == "survey" else _surroundings(side)
        )
    return completed(region, function, found)
