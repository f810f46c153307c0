"""One step of an endpoint's autoscaler in one cluster."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from inferfleet.decide.cluster.autoscaler.floor import Floor
from inferfleet.decide.cluster.autoscaler.readings import Reading
from inferfleet.model.api.autoscaling import RESOURCE_METRICS, Autoscaling, Metric
from inferfleet.model.state.scaling import Scaling

FAST_SECONDS = 10
"""The time between samples while load is moving."""
TOLERANCE = 0.05
# While pods load, the backlog that they will clear keeps growing, and would be counted as a call for more.
GROWTH_WHILE_LOADING = 2
MISSED_SWEEPS = 3
_MOST_SAMPLES = 120
_EPSILON = 1e-6

Samples = list[tuple[float, float]]


class _Load(NamedTuple):
    replicas: float
    cause: str
    missing: list[str]
    """The types that some ready replica, or a queue, did not report."""


def scale(
    policy: Autoscaling,
    state: Scaling,
    readings: Mapping[str, Reading],
    ready: int,
    current: int,
    now: float,
    sweep_seconds: float = 60,
    floor: Floor | None = None,
) -> Scaling:
    """`policy` comes from `for_engine`, and `readings` are by `Metric.key`. `current` overrules the state's count."""
    load = _load(policy, readings, ready, current)
    least, why_least = floor or Floor(policy.min_replicas, f"min_replicas is {policy.min_replicas}")
    samples, high_since, lows = state.samples, state.high_since, state.lows
    resting = len(samples) == 1 and high_since is None and not lows
    if samples and not resting and not 0 <= now - samples[-1][0] <= MISSED_SWEEPS * sweep_seconds:
        # Time that nobody watched counts towards no delay.
        samples, high_since, lows = [], None, []

    def wants(replicas: float) -> int:
        tolerated = current < replicas <= current * (1 + TOLERANCE)
        count = current if tolerated else math.ceil(replicas - _EPSILON)
        return min(max(count, least), policy.max_replicas)

    # A partial reading is a lower bound, which is news only if it is high. With no pods, only a queue can be
    # missing, and one replica is started for the messages that may be waiting there.
    sample = max(load.replicas, current, 1) if load.missing else load.replicas
    before = samples[-1][1] if samples else sample
    samples = _window([*samples, (now, round(sample, 3))], now - policy.look_back_seconds)
    latest, wanted = wants(sample), wants(_mean(samples, now - policy.look_back_seconds))
    # The average lags, so it moves the count only as far as the latest sample agrees.
    wanted = min(wanted, max(latest, current)) if wanted > current else max(wanted, min(latest, current))
    count, reason, held = current, state.reason, None
    ceiling = max(current, GROWTH_WHILE_LOADING * ready) if ready < current else policy.max_replicas
    high_since = (now if high_since is None else high_since) if wanted > current else None
    lows = _lows(lows, wanted, current, now)
    if not least <= current <= policy.max_replicas:
        count = wants(current)
        reason = why_least if count > current else f"max_replicas is {count}"
    elif not current and latest:
        count, reason = latest, f"woken: {load.cause if load.replicas else 'its queue cannot be read'}"
    elif high_since is not None and now - high_since >= policy.upscale_delay_seconds:
        count = min(wanted, ceiling)
        reason = load.cause if count > current else reason
        held = "more replicas are wanted once those that are starting are ready" if count < wanted else None
    elif enough := [low for since, low in lows if now - since >= policy.downscale_delay_seconds]:
        count = enough[-1]
        reason = f"{count} would have been enough for {policy.downscale_delay_seconds:g} s: {load.cause}"
    if load.missing:
        held = held or f"{', '.join(load.missing)} cannot be read in full, so the count does not fall"
    lows = [(since, low) for since, low in lows if low < count]
    high_since = high_since if count < wanted else None
    steady = count == current and all(wants(value) == current for _, value in samples)
    if steady:
        samples = state.samples if resting and wants(state.samples[0][1]) == current else samples[-1:]
    rising = count < min(latest, ceiling)
    jumped = not steady and abs(sample - before) > max(0.5, 0.2 * before)
    moving = count > current or rising or jumped
    return Scaling(
        count=count, reason=reason, held=held, moving=moving, samples=samples, high_since=high_since, lows=lows
    )


def _load(policy: Autoscaling, readings: Mapping[str, Reading], ready: int, current: int) -> _Load:
    """Totals are divided by the target, so replicas that are not ready neither add to the load nor dilute it."""
    asked: list[tuple[float, Metric]] = []
    missing: list[str] = []
    for metric in policy.metrics:
        reading = readings.get(metric.key)
        if metric.queue_url is None and not current:
            continue
        if reading is None or (metric.queue_url is None and reading.replicas < max(ready, 1)):
            missing.append(metric.type)
        if reading is not None:
            asked.append((_total(metric, reading, current) / metric.per_replica, metric))
    if not policy.min_replicas:
        # An idle pod still uses some CPU and memory, which must not keep the last one awake.
        asked = [
            (replicas, metric) for replicas, metric in asked if replicas > 1 or metric.type not in RESOURCE_METRICS
        ]
    if not asked:
        return _Load(0, "", missing)
    replicas, metric = max(asked, key=lambda one: one[0])
    unit = "%" if metric.type in (*RESOURCE_METRICS, "kv_cache") else ""
    total = round(replicas * metric.per_replica, 1)
    cause = f"{metric.type} totals {total:g}{unit}, for a target of {metric.per_replica:g}{unit} per replica"
    if all(one.type == "queued_requests" for one in policy.metrics):
        # An empty queue does not say how much room is spare, so that is found out one replica at a time.
        replicas = max(replicas, current - 1)
    return _Load(replicas, cause, list(dict.fromkeys(missing)))


def _total(metric: Metric, reading: Reading, current: int) -> float:
    """A pod uses memory and CPU merely by running, so surge pods, held canaries and standbys must not add load."""
    if metric.type not in RESOURCE_METRICS:
        return reading.total
    counted = reading.busiest(current)
    if metric.type == "memory":
        return counted
    # The work of an extra pod comes back to the others when it goes, so its CPU may keep the count from falling.
    return min(reading.total, max(counted, current * metric.per_replica))


def _window(samples: Samples, start: float) -> Samples:
    """The window keeps the last sample from before `start`, which stands for the time up to the next."""
    first = max((index for index, (at, _) in enumerate(samples) if at <= start), default=0)
    return samples[first:][-_MOST_SAMPLES:]


def _mean(samples: Samples, start: float) -> float:
    """The mean is weighted by time, so that a burst of fast samples weighs no more than it lasted."""
    now = end = samples[-1][0]
    if now <= start:
        return samples[-1][1]
    area = 0.0
    for index in reversed(range(len(samples))):
        at, value = samples[index]
        begin = max(samples[index - 1][0], at - FAST_SECONDS, start) if index else start
        area += value * max(end - begin, 0)
        end = min(end, begin)
    return area / (now - start)


def _lows(lows: list[tuple[float, int]], wanted: int, current: int, now: float) -> list[tuple[float, int]]:
    still = [(since, low) for since, low in lows if wanted < low < current]
    since = min((since for since, low in lows if low <= wanted), default=now)
    return [*still, (since, wanted)] if wanted < current else []
