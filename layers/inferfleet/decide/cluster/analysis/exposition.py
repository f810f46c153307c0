"""From the text of a pod's /metrics to its counters."""

import math
import re
from collections import defaultdict
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from inferfleet.model.engines import ENGINES, Duration, Framework, Metrics, Series

_FAMILIES = [engine.metrics for engine in ENGINES.values() if engine.metrics]


class Timed(NamedTuple):
    seconds: float = 0.0
    requests: float = 0.0


class Counters(NamedTuple):
    succeeded: float
    failed: tuple[float, ...]
    """One per series of the engine's `Metrics.failed`."""
    in_flight: float = 0.0
    latency: Timed = Timed()
    first_token: Timed = Timed()


def counters_in(text: str, framework: Framework) -> Counters | None:
    """None if the text has no known engine's metrics. Raises ValueError if it has, and they are malformed."""
    preset = ENGINES[framework].metrics
    for metrics in [preset, *_FAMILIES] if preset else _FAMILIES:
        if _mentions(text, metrics.prefix):
            return _read(text, metrics)
    return _read("", preset) if preset and preset.starts_empty else None


def _mentions(text: str, name: str) -> bool:
    return text.startswith(name) or f"\n{name}" in text or f"# TYPE {name}" in text


def _read(text: str, metrics: Metrics) -> Counters:
    durations = [duration for duration in (metrics.latency, metrics.first_token) if duration]
    names = (
        *(series.name for series in (*metrics.succeeded, *metrics.failed, *metrics.in_flight)),
        *(name for duration in durations for name in (duration.total, duration.count)),
    )
    # Nearly all of the text is histogram buckets, and the parser is slow. Dropping the TYPE lines also stops it
    # from renaming Triton's and TGI's counters, which lack the `_total` suffix.
    wanted = "\n".join(line for line in text.split("\n") if line.startswith(names))
    samples: defaultdict[str, list[Sample]] = defaultdict(list)
    try:
        for family in text_string_to_metric_families(wanted):
            for sample in family.samples:
                samples[sample.name].append(sample)
    except IndexError as cut:
        raise ValueError("a line is cut short") from cut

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
        in_flight=sum(total(series) for series in metrics.in_flight),
        latency=timed(metrics.latency),
        first_token=timed(metrics.first_token),
    )
