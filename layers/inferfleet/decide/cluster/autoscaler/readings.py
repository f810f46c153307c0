"""From what pods and queues report to the readings that scaling takes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from inferfleet.decide.cluster.exposition import family_of, samples_in
from inferfleet.decide.cluster.router.status import RouterReport
from inferfleet.model.api.autoscaling import RESOURCE_METRICS
from inferfleet.model.base import Json
from inferfleet.model.engines import ENGINES, Framework
from inferfleet.model.quantities import quantity, request_of

QUEUE_ATTRIBUTES = ("ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible")
# SGLang may report the same requests from each of the GPUs that share them.
_ECHOES = ("tp_rank", "pp_rank", "moe_ep_rank")


class Reading(NamedTuple):
    total: float
    """The sum over the replicas that reported it, in the target's unit."""
    replicas: int = 0
    each: tuple[float, ...] = ()

    def busiest(self, count: int) -> float:
        """The sum over the `count` replicas that report most."""
        return math.fsum(sorted(self.each, reverse=True)[:count]) if self.each else self.total


def summed(replicas: Iterable[Mapping[str, float]]) -> dict[str, Reading]:
    """Adds up the values of the ready replicas."""
    values = defaultdict(list)
    for replica in replicas:
        for key, value in replica.items():
            values[key].append(value)
    return {key: Reading(math.fsum(found), len(found), tuple(found)) for key, found in values.items()}


def with_routers(readings: dict[str, Reading], routers: RouterReport, endpoint: str, ready: int) -> dict[str, Reading]:
    """Adds the routers' counts. An engine's own holds if it is higher, since callers may use the Service."""
    loads = [status.of(endpoint) for status in routers.statuses.values()]
    waiting, merged = sum(one.queued + one.held for one in loads), dict(readings)
    for kind, at_pods in (("ongoing_requests", sum(one.in_flight for one in loads)), ("queued_requests", 0)):
        own = readings.get(kind, Reading(0))
        merged[kind] = Reading(max(own.total, at_pods) + waiting, max(ready, 1) if routers.is_whole else own.replicas)
    return merged


def queue_reading(attributes: Mapping[str, str]) -> Reading:
    """Reads GetQueueAttributes. Messages in flight count, or the last worker would be stopped in the middle of one."""
    return Reading(sum(int(attributes[name]) for name in QUEUE_ATTRIBUTES))


def engine_values(text: str, framework: Framework) -> dict[str, float]:
    """Reads one pod's /metrics, whichever known engine wrote it. What is absent or malformed is left out."""
    if (metrics := family_of(text, framework)) is None:
        preset = ENGINES[framework].metrics
        return (
            {"ongoing_requests": 0, "queued_requests": 0} if preset and preset.starts_empty and not text.strip() else {}
        )
    running, waiting = _gauge(text, metrics.running) if metrics.running else [], _gauge(text, metrics.waiting)
    cache = next(filter(None, (_gauge(text, name) for name in metrics.kv_cache)), None)
    if metrics.starts_empty and (running or waiting):
        running, waiting = ([0.0] if found == [] else found for found in (running, waiting))
    values = {}
    if waiting:
        values["queued_requests"] = sum(waiting)
    if running and waiting:
        values["ongoing_requests"] = sum(running) + sum(waiting)
    if cache:
        values["kv_cache"] = 100 * fmean(cache)
    return values


def _gauge(text: str, name: str) -> list[float] | None:
    """One value per model or data-parallel engine, or None if a line is malformed."""
    try:
        samples = samples_in(text, [name])[name]
    except ValueError:
        return None
    distinct: dict[object, float] = {}
    for sample in samples:
        key = frozenset(label for label in sample.labels.items() if label[0] not in _ECHOES)
        distinct[key] = max(distinct.get(key, 0), sample.value)
    return list(distinct.values()) if all(0 <= sample.value < 2**31 for sample in samples) else None


def resource_values(pod: Json, pod_metrics: Json | None) -> dict[str, float]:
    """A pod's use in percent of its requests, over the containers that have one."""
    usage = {one["name"]: one.get("usage", {}) for one in (pod_metrics or {}).get("containers") or []}
    sidecars = [one for one in pod["spec"].get("initContainers") or [] if one.get("restartPolicy") == "Always"]
    values: dict[str, float] = {}
    for resource in RESOURCE_METRICS:
        requests = {one["name"]: request_of(one, resource) for one in (*pod["spec"]["containers"], *sidecars)}
        try:
            used = [quantity(usage[name][resource]) for name, amount in requests.items() if amount]
        except (KeyError, ValueError):
            continue
        if used:
            values[resource] = 100 * sum(used) / sum(requests.values())
    return values
