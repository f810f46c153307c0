"""What an operator asks for that no item write can do. It runs at home, which can reach every cluster's queue."""

import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from inferfleet.adapters.store.items import Row
from inferfleet.adapters.store.records import unpack
from inferfleet.decide.control.preview import preview
from inferfleet.decide.control.signals import Pruned
from inferfleet.decide.render.admission import check
from inferfleet.flows.control.converge import Control
from inferfleet.model.api.doctor import CHECKS, Check, completed, silent
from inferfleet.model.api.preview import DryRun, Preview
from inferfleet.model.base import Json
from inferfleet.model.resources import Partition, Resources
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.checks import CheckPolicy
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.observation import Heartbeat, Observation
from inferfleet.model.state.requests import (
    CACHE_JOB_PREFIX,
    CHECK_PREFIX,
    LIFETIME_SECONDS,
    REQUEST_PREFIX,
    SWEEP,
    CacheJob,
    CheckRequest,
    ClusterRequest,
)

PATIENCE_SECONDS = 45
T = TypeVar("T")


def answers_of(
    asked: Iterable[str], answer: Callable[[str], T | None], seconds: float = PATIENCE_SECONDS
) -> dict[str, T]:
    """The answers that come in time."""
    found: dict[str, T] = {}
    waiting, deadline = set(asked), time.monotonic() + seconds
    while waiting and time.monotonic() < deadline:
        time.sleep(0.1)
        found |= {one: given for one in waiting if (given := answer(one)) is not None}
        waiting -= found.keys()
    return found


def _ask(control: Control, cluster: str, request_id: str, request: ClusterRequest) -> None:
    control.state.cluster(cluster).write(Partition.REQUEST, request_id, request, LIFETIME_SECONDS)
    control.queues.send([(cluster, REQUEST_PREFIX + request_id)])


def _request(control: Control, cluster: str, request_id: str) -> ClusterRequest:
    return control.state.cluster(cluster).read(Partition.REQUEST, ClusterRequest, [request_id])[request_id]


def preview_item(control: Control, typed_item: Json) -> tuple[Preview, dict[str, Work]]:
    row = Row(typed_item)
    return control.decide(preview, replace(control.read_one(row.name).snapshot, item=row.item))


def refusals(control: Control, typed_items: list[Json]) -> Json:
    """What the settings hold against each item."""
    return {"problems": [check(Row(item).item, control.settings)[1] for item in typed_items]}


def plan_item(control: Control, typed_item: Json) -> Json:
    (result, works), request_id = preview_item(control, typed_item), uuid.uuid4().hex
    for cluster, work in works.items():
        _ask(control, cluster, request_id, ClusterRequest(work=work))
    answers = answers_of(works, lambda cluster: _request(control, cluster, request_id).answer)
    unanswered = DryRun(errors=["the cluster's functions did not answer"])
    for one in result.regions.values():
        one.dry_run = answers.get(one.cluster, unanswered)
    return result.model_dump(mode="json")


def check_clusters(control: Control, clusters: list[str]) -> Json:
    settings, batch = control.settings, uuid.uuid4().hex
    asked = {f"{batch}-{cluster}-{function}": (cluster, function) for cluster in clusters for function in CHECKS}
    # survey's request goes first, so that it does not wait behind reconcile's in a batch that has begun.
    for request_id, (cluster, function) in reversed(asked.items()):
        _ask(control, cluster, request_id, ClusterRequest(doctor=function))
    answers = answers_of(asked, lambda one: _request(control, asked[one][0], one).checks)
    checks: list[Check] = []
    for request_id, (cluster, function) in asked.items():
        silence = {"route home": [silent(settings, cluster, function, PATIENCE_SECONDS)]}
        checks += answers.get(request_id) or completed(settings, cluster, function, silence)
    return {"checks": [one.model_dump(mode="json") for one in checks]}


def check_drift(control: Control) -> Json:
    asked = control.clock()
    control.queues.send((cluster, SWEEP) for cluster in control.settings.clusters)

    def swept(cluster: str) -> Heartbeat | None:
        heartbeat = control.state.cluster(cluster).heartbeat()
        return heartbeat if heartbeat.tried_at >= asked else None

    heartbeats = answers_of(control.settings.clusters, swept)
    result: Json = {"findings": [], "orphans": [], "unreachable": {}}
    for cluster in control.settings.clusters:
        heartbeat, where = heartbeats.get(cluster), {"region": control.settings.region_of(cluster), "cluster": cluster}
        if heartbeat is None or heartbeat.failure:
            why = heartbeat.failure.message if heartbeat and heartbeat.failure else "no sweep"
            result["unreachable"][control.settings.place_of(cluster)] = why
            continue
        result["orphans"] += [{"endpoint": name, **where} for name in heartbeat.orphans]
        for name, observation in control.state.cluster(cluster).read(Partition.OBSERVATION, Observation, None).items():
            drift = observation.drift
            for finding in dict.fromkeys([*(one.finding for one in drift.recent if one.at >= asked), *drift.findings]):
                action = "repair" if drift.repair or finding not in drift.findings else "report"
                result["findings"].append({"endpoint": name, **where, **finding.model_dump(), "action": action})
    return result


def prune(control: Control, name: str, signal: Pruned) -> Json:
    """This is judged afresh, so an endpoint that has an item by now keeps what the item asks for."""
    record = control.converge(name, signal)
    acted_on = record.accepted.intent or record.accepted.desired == "deleted"
    leaving = [one for cluster, one in record.deployments.items() if cluster not in record.allocations.clusters]
    return {"pruned": [{"endpoint": name, "region": one.region} for one in leaving if acted_on]}


def weight_stores(control: Control) -> Json:
    settings, resources = control.settings, Resources(control.settings)
    records = (unpack(Endpoint, row) for row in control.state.endpoint_rows().values())
    return {
        "hub_endpoint": settings.weights.hub_endpoint,
        "in_use": sorted({identity for record in records if not record.gone for identity in record.accepted.manifests}),
        "clusters": {
            id: {
                "region": settings.region_of(id),
                "place": settings.place_of(id),
                "mirror": resources.mirror_url(id),
                "namespaces": settings.allowed_namespaces if cluster.model_claim else [],
            }
            for id, cluster in settings.clusters.items()
        },
    }


def run_cache_job(control: Control, cluster: str, request_id: str, job: CacheJob) -> Json:
    stored = control.state.cluster(cluster).read(Partition.REQUEST, CacheJob, [request_id]).get(request_id)
    if stored is None:
        control.state.cluster(cluster).write(Partition.REQUEST, request_id, job, LIFETIME_SECONDS)
    if stored is None or stored.report is None:
        control.queues.send([(cluster, CACHE_JOB_PREFIX + request_id)])
    return {"report": stored and stored.report}


def check_pods(control: Control, name: str, regions: list[str], request_id: str) -> Json:
    """Starts the checks, or says how they stand. The caller asks again until every region has answered."""
    record, answers = control.state.endpoint(name), {}
    if record.accepted.intent is None:
        return {}
    for cluster, deployment in record.deployments.items():
        if deployment.region in (regions or [deployment.region]) and not deployment.probe:
            state = control.state.cluster(cluster)
            asked = state.read(Partition.REQUEST, CheckRequest, [request_id]).get(request_id)
            if asked is None:
                asked = CheckRequest(endpoint=name, policy=CheckPolicy.of(record.accepted.intent.policy))
                state.write(Partition.REQUEST, request_id, asked, LIFETIME_SECONDS)
            if not asked.answered:
                control.queues.send([(cluster, CHECK_PREFIX + request_id)])
            answers[control.settings.place_of(cluster)] = asked.model_dump(mode="json", include={"pods", "failure"}) | {
                "answered": asked.answered
            }
    return answers
