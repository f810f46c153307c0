"""From each pod's running counters to what one arm did since the last look."""

from collections.abc import Mapping
from typing import NamedTuple

from inferfleet.decide.cluster.analysis.counters import Counters, Timed
from inferfleet.decide.cluster.analysis.pods import Arm, Pod
from inferfleet.model.engines import ENGINES

# This bounds the load on the API server and the size of the evidence. The tests use only the counts that they see.
SAMPLED_PODS = 32


class Unread(NamedTuple):
    cause: str
    absent: bool = False
    """The pod answered, and has no metrics that we know."""


class Interval(NamedTuple):
    requests: float = 0.0
    """The requests that finished, including the errors."""
    errors: float = 0.0
    backlog: float = 0.0
    """How much the number of requests in flight grew."""
    latency: Timed = Timed()
    first_token: Timed = Timed()


class Mark(NamedTuple):
    restarts: int
    counters: Counters


class Meter(NamedTuple):
    marks: dict[str, Mark]
    has_metrics: bool = False


class Reading(NamedTuple):
    meter: Meter
    interval: Interval = Interval()
    in_flight: float = 0.0
    coverage: float = 0.0
    """The fraction of the ready pods that the interval is made of."""
    unbroken: bool = False
    """Every pod's counters reach back to the last look."""
    unreadable: str | None = None


def sample(arm: Arm, meter: Meter) -> list[Pod]:
    """The pods to scrape: the same ones each time, as far as possible."""
    if arm.framework != "generic" and ENGINES[arm.framework].metrics is None:
        return []
    return sorted(arm.ready, key=lambda pod: (pod.key not in meter.marks, pod.key))[:SAMPLED_PODS]


def read(meter: Meter, arm: Arm, scrapes: Mapping[str, Counters | Unread], new_since: float, warmup: int) -> Reading:
    """A pod that became ready after `new_since` counts from its first request; an older one from its first scrape."""
    pods = sample(arm, meter)
    marks, intervals, unread = {}, [], []
    in_flight, unbroken = 0.0, True
    for pod in pods:
        now, mark = scrapes[pod.name], meter.marks.get(pod.key)
        if isinstance(now, Unread):
            unread.append((pod, now))
            if mark:
                marks[pod.key] = mark
            continue
        marks[pod.key] = Mark(pod.restarts, now)
        in_flight += now.in_flight
        if mark and mark.restarts == pod.restarts and _continues(mark.counters, now):
            intervals.append(_between(mark.counters, now, warmup))
            continue
        unbroken = False
        if mark or pod.ready_since >= new_since:
            intervals.append(_between(Counters(0.0, (0.0,) * len(now.failed)), now, warmup))
    # A pod that is unready for a while would otherwise come back looking new, and be counted twice.
    unready = [pod.key for pod in arm.staying if not pod.ready and pod.key in meter.marks]
    marks |= {key: meter.marks[key] for key in unready[:SAMPLED_PODS]}

    has_metrics = meter.has_metrics or len(unread) < len(pods)
    if has_metrics or ENGINES[arm.framework].metrics:
        unexpected = unread
    else:
        unexpected = [(pod, why) for pod, why in unread if not why.absent]
    mostly_unread = unexpected and 2 * len(unexpected) >= len(pods)
    return Reading(
        meter=Meter(marks, has_metrics),
        interval=_sum(intervals),
        in_flight=in_flight,
        coverage=len(intervals) / len(arm.ready) if intervals else 0.0,
        unbroken=bool(pods) and unbroken and not unread,
        unreadable=f"pod {unexpected[0][0].name}: {unexpected[0][1].cause}" if mostly_unread else None,
    )


def _continues(old: Counters, new: Counters) -> bool:
    def rising(counters: Counters) -> tuple[float, ...]:
        return (counters.succeeded, *counters.failed, *counters.latency, *counters.first_token)

    return len(old.failed) == len(new.failed) and all(a <= b for a, b in zip(rising(old), rising(new), strict=True))


def _between(old: Counters, new: Counters, warmup: int) -> Interval:
    def timed(before: Timed, after: Timed) -> Timed:
        if old.succeeded < warmup:
            return Timed()
        return Timed(after.seconds - before.seconds, after.requests - before.requests)

    errors = max(after - before for before, after in zip(old.failed, new.failed, strict=True))
    return Interval(
        requests=new.succeeded - old.succeeded + errors,
        errors=errors,
        backlog=new.in_flight - old.in_flight,
        latency=timed(old.latency, new.latency),
        first_token=timed(old.first_token, new.first_token),
    )


def _sum(intervals: list[Interval]) -> Interval:
    def timed(parts: list[Timed]) -> Timed:
        return Timed(sum(part.seconds for part in parts), sum(part.requests for part in parts))

    return Interval(
        requests=sum(interval.requests for interval in intervals),
        errors=sum(interval.errors for interval in intervals),
        backlog=sum(interval.backlog for interval in intervals),
        latency=timed([interval.latency for interval in intervals]),
        first_token=timed([interval.first_token for interval in intervals]),
    )
