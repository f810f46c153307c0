"""Both arms' requests over a run, for plots. No verdict depends on it."""

from typing import NamedTuple

from inferfleet.decide.cluster.analysis.meter import Interval

# The evidence is written at every look, and DynamoDB charges by the kilobyte.
MOST_POINTS = 40


class Tally(NamedTuple):
    """The values are sums, since means could not be merged."""

    requests: float = 0.0
    errors: float = 0.0
    latency_seconds: float = 0.0
    latency_requests: float = 0.0
    first_token_seconds: float = 0.0
    first_token_requests: float = 0.0
    token_seconds: float = 0.0
    tokens: float = 0.0
    refused: float = 0.0
    dropped: float = 0.0

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*(round(ours + theirs, 4) for ours, theirs in zip(self, other, strict=True)))


class Point(NamedTuple):
    at: float
    """The time of the point's last look. The weight is from that look too."""
    weight: float
    looks: int
    canary: Tally
    stable: Tally

    def plus(self, later: "Point") -> "Point":
        looks = self.looks + later.looks
        return Point(later.at, later.weight, looks, self.canary.plus(later.canary), self.stable.plus(later.stable))


def _tally(interval: Interval) -> Tally:
    return Tally().plus(
        Tally(
            interval.requests,
            interval.errors,
            *interval.latency,
            *interval.first_token,
            *interval.per_token,
            interval.refused,
            interval.dropped,
        )
    )


def extend(
    series: tuple[Point, ...], at: float, weight: float, canary: Interval, stable: Interval
) -> tuple[Point, ...]:
    """Adds one look. A full series halves its resolution, so it always spans the whole run."""
    new = Point(round(at, 1), weight, 1, _tally(canary), _tally(stable))
    if series and series[-1].looks < series[0].looks:
        return (*series[:-1], series[-1].plus(new))
    if len(series) == MOST_POINTS:
        series = tuple(first.plus(second) for first, second in zip(series[::2], series[1::2], strict=True))
    return (*series, new)
