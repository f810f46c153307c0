"""From what pods and queues report to the readings that scaling takes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from inferfleet.model.api.autoscaling import RESOURCE_METRICS
from inferfleet.model.base import Json
from inferfleet.model.engines import ENGINES, Framework
from inferfleet.model.gauges import GAUGES, Gauges
from inferfleet.model.quantities import quantity, request_of

QUEUE_ATTRIBUTES = ("ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible")
# SGLang may report the same requests from each of the GPUs that share them.
_ECHOES = ("tp_rank", "pp_rank", "moe_ep_rank")


class Reading(NamedTuple):
    total: float
    """Over the replicas that reported it, in the target's unit."""
    replicas: int = 0


def summed(replicas: Iterable[Mapping[str, float]]) -> dict[str, Reading]:
    """From the values of each ready replica."""
    values = defaultdict(list)
    for replica in replicas:
        for key, value in replica.items():
            values[key].append(value)
    return {key: Reading(math.fsum(found), len(found)) for key, found in values.items()}


def queue_reading(attributes: Mapping[str, str]) -> Reading:
    """From GetQueueAttributes. Messages in flight count, or the last worker would be stopped in the middle of one."""
    return Reading(sum(int(attributes[name]) for name in QUEUE_ATTRIBUTES))


def engine_values(text: str, framework: Framework) -> dict[str, float]:
    """From one pod's /metrics, whichever known engine wrote it. What is absent or malformed is left out."""
    for name in sorted(GAUGES, key=lambda name: name != framework):
        if values := _values(text, GAUGES[name], _starts_empty(name)):
            return values
    if _starts_empty(framework) and not text.strip():
        return {"ongoing_requests": 0, "queued_requests": 0}
    return {}


def _starts_empty(framework: Framework) -> bool:
    metrics = ENGINES[framework].metrics
    return metrics is not None and metrics.starts_empty


def _values(text: str, gauges: Gauges, starts_empty: bool) -> dict[str, float]:
    running, waiting, cache = (_series(text, one) for one in (gauges.running, gauges.waiting, gauges.kv_cache))
    if starts_empty and (running or waiting):
        running, waiting = ([0.0] if found == [] else found for found in (running, waiting))
    values = {}
    if waiting:
        values["queued_requests"] = sum(waiting)
    if running and waiting:
        values["ongoing_requests"] = sum(running) + sum(waiting)
    if cache:
        values["kv_cache"] = 100 * fmean(cache)
    return values


def _series(text: str, choices: tuple[str, ...]) -> list[float] | None:
    """One value per model or data-parallel engine. None if a line is malformed."""
    for name in choices:
        starts = (f"{name}{{", f"{name} ")
        if name not in text or not (lines := [line for line in text.split("\n") if line.startswith(starts)]):
            continue
        try:
            samples = [one for family in text_string_to_metric_families("\n".join(lines)) for one in family.samples]
        except (ValueError, IndexError):
            return None
        if not all(0 <= sample.value < 2**31 for sample in samples):
            return None
        distinct: dict[object, float] = {}
        for sample in samples:
            key = frozenset(label for label in sample.labels.items() if label[0] not in _ECHOES)
            distinct[key] = max(distinct.get(key, 0), sample.value)
        return list(distinct.values())
    return []


def resource_values(pod: Json, pod_metrics: Json | None) -> dict[str, float]:
    """From a pod and its PodMetrics: percent of requests, over the containers that have one."""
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
