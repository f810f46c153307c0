"""Asks the router's pods, through the API server, what they have and what they have seen."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from pydantic import ValidationError

from inferfleet.adapters.kubernetes.informer import MOST_NAMED
from inferfleet.decide.cluster.live import has_condition, has_ended, is_ready, ref_of
from inferfleet.decide.cluster.observation.diagnosis import pod_causes
from inferfleet.decide.cluster.router.objects import as_selector, router_labels, service_ref
from inferfleet.decide.cluster.router.status import PodStatus, RouterReport
from inferfleet.decide.cluster.traffic import traffic_in
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.model.base import Json
from inferfleet.model.failure import FailureError
from inferfleet.model.kinds import POD, ROUTE
from inferfleet.router.table import ADMIN_PORT


def router_pods(context: ClusterContext) -> list[Json]:
    settings = context.settings
    listed = context.kube.each(POD, settings.router_namespace, labelSelector=as_selector(router_labels(settings)))
    return [pod for pod in listed if not has_ended(pod)]


def router_report(context: ClusterContext, endpoints: Collection[str]) -> RouterReport:
    """A router that cannot be seen is a problem of its endpoints, and does not fail the survey."""
    try:
        pods = router_pods(context)
        problem = _refusal(context) if any(map(is_ready, pods)) else _absence(context, pods)
    except FailureError as error:
        return RouterReport(f"cannot see the router: {error.failure.message}")
    query = {"endpoints": ",".join(endpoints)} if len(endpoints) <= MOST_NAMED else {}

    def ask(pod: Json) -> PodStatus | str:
        try:
            text = context.kube.scrape(
                context.settings.router_namespace, pod["metadata"]["name"], ADMIN_PORT, "status", query
            )
            return PodStatus.model_validate_json(text)
        except FailureError as error:
            return error.failure.message
        except ValidationError:
            return "its status is malformed"

    # A pod that is stopping, or waits for a load balancer's gate, may get requests too.
    serving = [pod for pod in pods if has_condition(pod, "ContainersReady")]
    with ThreadPoolExecutor(8) as pool:
        answers = [
            (pod, pod["metadata"]["name"], one) for pod, one in zip(serving, pool.map(ask, serving), strict=True)
        ]
    return RouterReport(
        problem=problem,
        pods=serving,
        statuses={name: one for _, name, one in answers if isinstance(one, PodStatus)},
        silent={name: one for pod, name, one in answers if isinstance(one, str) and is_ready(pod)},
    )


def _absence(context: ClusterContext, pods: list[Json]) -> str:
    settings = context.settings
    if not settings.router.enabled and not pods:
        return f"the cluster has no router; deploy the stack {settings.stack(context.cluster_id)} with the setting on"
    why = next((cause.message for pod in pods for cause in pod_causes(pod, {})), None)
    return f"no router pod is ready in the namespace {settings.router_namespace}" + (f": {why}" if why else "")


def _refusal(context: ClusterContext) -> str | None:
    settings, gateways = context.settings, traffic_in(context.cluster)
    chosen = as_selector(router_labels(settings))
    listed = context.kube.each(ROUTE, settings.router_namespace, cached=True, labelSelector=chosen) if gateways else ()
    routes = {ref_of(ROUTE, one): one for one in listed}
    refusals = (one.refusal(ref := one.router_route(service_ref(settings)), routes.get(ref)) for one in gateways)
    return next((one.message for one in refusals if one), None)
