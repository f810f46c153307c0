"""From the text of a pod's /metrics to its counters."""

import math
import re
from typing import NamedTuple

from inferfleet.decide.cluster.exposition import family_of, samples_in
from inferfleet.model.engines import ENGINES, Duration, Framework, Metrics, Series


class Timed(NamedTuple):
    seconds: float = 0.0
    requests: float = 0.0


class Counters(NamedTuple):
    succeeded: float
    failed: tuple[float, ...]
    """This has one count per series of the engine's `Metrics.failed`."""
    in_flight: float = 0.0
    latency: Timed = Timed()
    first_token: Timed = Timed()
    per_token: Timed | None = None
    """This and those below are None in the evidence of a release that did not read them."""
    refused: float | None = None
    unfinished: float | None = None
    """Requests that got a 200, less those that the engine finished. Several answers to one request lower this."""


def counters_in(text: str, framework: Framework) -> Counters | None:
    """None if the text has no known engine's metrics. Raises ValueError if it has, and they are malformed."""
    if metrics := family_of(text, framework):
        return _read(text, metrics)
    preset = ENGINES[framework].metrics
    return _read("", preset) if preset and preset.starts_empty else None


def _read(text: str, metrics: Metrics) -> Counters:
    durations = [duration for duration in (metrics.latency, metrics.first_token, *metrics.per_token) if duration]
    in_flight = [Series(name) for name in (metrics.running, metrics.waiting) if name]
    optional = filter(None, (metrics.refused, metrics.accepted, metrics.finished))
    names = (
        *(series.name for series in (*metrics.succeeded, *metrics.failed, *in_flight, *optional)),
        *(name for duration in durations for name in (duration.total, duration.count)),
    )
    samples = samples_in(text, names)

    def total(series: Series) -> float:
        value = math.fsum(
            sample.value
            for sample in samples[series.name]
            if all(re.fullmatch(pattern, sample.labels.get(label, "")) for label, pattern in series.where.items())
        )
        if not 0 <= value < 2**63:
            raise ValueError(f"{series.name} is {value}")
        return value

    def timed(duration: Duration | None) -> Timed:
        if duration is None or not samples[duration.total]:
            return Timed()
        seconds = total(Series(duration.total)) * duration.seconds_per_unit
        return Timed(round(seconds, 6), total(Series(duration.count)))

    return Counters(
        succeeded=next((total(series) for series in metrics.succeeded if samples[series.name]), 0.0),
        failed=tuple(total(series) for series in metrics.failed),
        in_flight=sum(total(series) for series in in_flight),
        latency=timed(metrics.latency),
        first_token=timed(metrics.first_token),
        per_token=timed(next((one for one in metrics.per_token if samples[one.total]), None)),
        refused=total(metrics.refused) if metrics.refused else 0.0,
        unfinished=total(metrics.accepted) - total(metrics.finished) if metrics.accepted and metrics.finished else 0.0,
    )
