"""From each pod's running counters to what one arm did since the last look."""

from collections.abc import Mapping
from typing import Any, NamedTuple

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
    per_token: Timed = Timed()
    refused: float = 0.0
    """This and `dropped` are not among `requests`."""
    dropped: float = 0.0
    """Requests that got a 200 and no whole answer: streams that failed, and callers that hung up."""

    @property
    def ended(self) -> float:
        return self.requests + self.refused + self.dropped


class Mark(NamedTuple):
    restarts: int
    counters: Counters
    most_in_flight: float = 0.0
    dropped: float = 0.0
    """It never falls. Only its growth means something."""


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
        in_flight += now.in_flight
        continues = mark is not None and mark.restarts == pod.restarts and _continues(mark.counters, now)
        unbroken &= continues
        if (mark and not continues) or (mark is None and pod.ready_since >= new_since):
            mark = Mark(
                pod.restarts, Counters(0.0, (0.0,) * len(now.failed), per_token=Timed(), refused=0, unfinished=0)
            )
        marks[pod.key] = _marked(mark, pod.restarts, now)
        intervals += [_between(mark, marks[pod.key], warmup)] if mark else []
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


def _marked(before: Mark | None, restarts: int, now: Counters) -> Mark:
    """Some releases count a stream's 200 as it begins, so a rise in what is in flight is not taken for a drop.

    The two counters and the gauge are not updated together, so a drop also has to last for two looks.
    """
    if before is None or before.counters.unfinished is None or now.unfinished is None:
        return Mark(restarts, now, now.in_flight, (now.unfinished or 0) - now.in_flight)
    most = max(before.most_in_flight, now.in_flight)
    return Mark(restarts, now, most, max(before.dropped, min(before.counters.unfinished, now.unfinished) - most))


def _between(before: Mark, after: Mark, warmup: int) -> Interval:
    old, new = before.counters, after.counters

    def timed(earlier: Timed | None, later: Timed | None) -> Timed:
        if old.succeeded < warmup or earlier is None or later is None:
            return Timed()
        return Timed(later.seconds - earlier.seconds, later.requests - earlier.requests)

    errors = max(later - earlier for earlier, later in zip(old.failed, new.failed, strict=True))
    return Interval(
        requests=new.succeeded - old.succeeded + errors,
        errors=errors,
        backlog=new.in_flight - old.in_flight,
        latency=timed(old.latency, new.latency),
        first_token=timed(old.first_token, new.first_token),
        per_token=timed(old.per_token, new.per_token),
        refused=0 if old.refused is None else max((new.refused or 0) - old.refused, 0),
        dropped=0 if old.unfinished is None else after.dropped - before.dropped,
    )


def _sum(intervals: list[Interval]) -> Interval:
    def total(parts: tuple[Any, ...]) -> Any:
        return Timed(*map(sum, zip(*parts, strict=True))) if isinstance(parts[0], Timed) else sum(parts)

    return Interval(*map(total, zip(*intervals, strict=True)))
