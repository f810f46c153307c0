"""What an operator asks for that no item write can do. It runs at home, which can reach every cluster's queue."""

import time
import uuid
from collections.abc import Callable, Iterable
from typing import TypeVar

from inferfleet.adapters.store.items import Row
from inferfleet.adapters.store.records import unpack
from inferfleet.decide.control.placing import summary
from inferfleet.decide.control.plan import Pruned
from inferfleet.decide.control.preview import preview
from inferfleet.flows.control.converge import Control
from inferfleet.model.api.doctor import CHECKS, Check, completed, silent
from inferfleet.model.api.preview import DryRun, Preview
from inferfleet.model.base import Json
from inferfleet.model.resources import Partition, Resources
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.cluster import CORDONED, DRAINING, ORDERS
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.observation import Heartbeat, Observation
from inferfleet.model.state.requests import (
    CACHE_JOB_PREFIX,
    LIFETIME_SECONDS,
    REQUEST_PREFIX,
    SWEEP,
    CacheJob,
    ClusterRequest,
)

PATIENCE_SECONDS = 45
T = TypeVar("T")


def _answers(regions: Iterable[str], answer: Callable[[str], T | None]) -> dict[str, T]:
    """From the clusters that answer in time."""
    found: dict[str, T] = {}
    waiting, deadline = set(regions), time.monotonic() + PATIENCE_SECONDS
    while waiting and time.monotonic() < deadline:
        time.sleep(0.1)
        found |= {region: given for region in waiting if (given := answer(region)) is not None}
        waiting -= found.keys()
    return found


def preview_item(control: Control, typed_item: Json) -> tuple[Preview, dict[str, Work]]:
    row = Row(typed_item)
    before = control.state.endpoint(row.name)
    return preview(before, row.item, control.world(before))


def plan_item(control: Control, typed_item: Json) -> Json:
    state, errand_id = control.state, uuid.uuid4().hex
    result, works = preview_item(control, typed_item)
    for region, work in works.items():
        state.cluster(region).write(Partition.ERRAND, errand_id, ClusterRequest(work=work), LIFETIME_SECONDS)
    control.queues.send(works, REQUEST_PREFIX + errand_id)
    answers = _answers(
        works, lambda r: state.cluster(r).read(Partition.ERRAND, ClusterRequest, [errand_id])[errand_id].answer
    )
    for region, one in result.regions.items():
        one.dry_run = answers.get(region, DryRun(errors=["the cluster's functions did not answer"]))
    return result.model_dump(mode="json")


def check_clusters(control: Control, regions: list[str]) -> Json:
    state, batch = control.state, uuid.uuid4().hex
    asked = {f"{batch}-{region}-{function}": (region, function) for region in regions for function in CHECKS}
    # survey's errand goes first, so that it does not wait behind reconcile's in a batch that has begun.
    for errand_id, (region, function) in reversed(asked.items()):
        state.cluster(region).write(Partition.ERRAND, errand_id, ClusterRequest(examine=function), LIFETIME_SECONDS)
        control.queues.send([region], REQUEST_PREFIX + errand_id)

    def checked(errand_id: str) -> list[Check] | None:
        return state.cluster(asked[errand_id][0]).read(Partition.ERRAND, ClusterRequest, [errand_id])[errand_id].checks

    answers, checks = _answers(asked, checked), []
    for errand_id, (region, function) in asked.items():
        silence = {"route home": [silent(control.settings, region, function, PATIENCE_SECONDS)]}
        checks += answers.get(errand_id) or completed(region, function, silence)
    return {"checks": [check.model_dump(mode="json") for check in checks]}


def check_drift(control: Control) -> Json:
    regions, asked = control.settings.clusters, control.clock()
    control.queues.send(regions, SWEEP)

    def swept(region: str) -> Heartbeat | None:
        heartbeat = control.state.cluster(region).heartbeat()
        return heartbeat if heartbeat.tried_at >= asked else None

    heartbeats = _answers(regions, swept)
    result: Json = {"findings": [], "orphans": [], "unreachable": {}}
    for region in regions:
        heartbeat = heartbeats.get(region)
        if heartbeat is None or heartbeat.failure:
            result["unreachable"][region] = heartbeat.failure.message if heartbeat and heartbeat.failure else "no sweep"
            continue
        result["orphans"] += [{"endpoint": name, "region": region} for name in heartbeat.orphans]
        for name, seen in control.state.cluster(region).read(Partition.OBSERVATION, Observation, None).items():
            drift = seen.drift
            for finding in dict.fromkeys([*(one.finding for one in drift.recent if one.at >= asked), *drift.findings]):
                action = "repair" if drift.repair or finding not in drift.findings else "report"
                result["findings"].append(
                    {"endpoint": name, "region": region, **finding.model_dump(), "action": action}
                )
    return result


def prune(control: Control, name: str, signal: Pruned) -> Json:
    """Judged afresh, so an endpoint that has an item by now keeps what the item asks for."""
    endpoint = control.converge(name, signal)
    return {"pruned": [{"endpoint": name, "region": one} for one in endpoint.sites if one not in endpoint.regions]}


def list_clusters(control: Control) -> Json:
    world = control.world(Endpoint(name=""))
    return {"clusters": [summary(region, world).model_dump(mode="json") for region in control.settings.clusters]}


def order_cluster(control: Control, region: str, order: str) -> Json:
    """The next resync moves whatever a drain calls for."""
    ledger = control.state.ledger(ORDERS)
    ledger.holders.pop(region, None)
    if order != "uncordon":
        ledger.holders[region] = {"cordon": CORDONED, "drain": DRAINING}[order]
    control.state.store_ledger(ORDERS, ledger, control.clock())
    return summary(region, control.world(Endpoint(name=""))).model_dump(mode="json")


def weight_stores(control: Control) -> Json:
    settings, resources = control.settings, Resources(control.settings)
    endpoints = (unpack(Endpoint, row) for row in control.state.endpoint_rows().values())
    return {
        "hub_endpoint": settings.weights.hub_endpoint,
        "in_use": sorted({identity for endpoint in endpoints for identity in endpoint.manifests}),
        "regions": {
            region: {
                "mirror": resources.mirror_url(region),
                "namespaces": settings.allowed_namespaces if cluster.model_claim else [],
            }
            for region, cluster in settings.clusters.items()
        },
    }


def ask_upkeep(control: Control, region: str, errand_id: str, upkeep: CacheJob) -> Json:
    cluster = control.state.cluster(region)
    stored = cluster.read(Partition.ERRAND, CacheJob, [errand_id]).get(errand_id)
    if stored is None:
        cluster.write(Partition.ERRAND, errand_id, upkeep, LIFETIME_SECONDS)
    if stored is None or stored.report is None:
        control.queues.send([region], CACHE_JOB_PREFIX + errand_id)
    return {"report": stored and stored.report}
