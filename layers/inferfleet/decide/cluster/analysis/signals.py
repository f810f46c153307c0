"""What Prometheus queries and CloudWatch alarms say about a canary."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from inferfleet.decide.cluster.analysis.meter import Unread
from inferfleet.model.api.analysis import Query


class Signal(NamedTuple):
    name: str
    missing: str | None = None
    breach: str | None = None
    for_seconds: float = 0.0
    value: float | None = None


def from_query(query: Query, values: Sequence[float] | Unread) -> Signal:
    name = f"query {query.name}"
    if isinstance(values, Unread):
        return Signal(name, missing=f"cannot be read: {values.cause}")
    numbers = [value for value in values if not math.isnan(value)]
    if not numbers:
        return Signal(name, missing="returned NaN" if values else "returned nothing")
    low, high = min(numbers), max(numbers)
    if query.max is not None and high > query.max:
        return Signal(name, None, f"is {high:g}, above {query.max:g}", query.for_seconds, high)
    if query.min is not None and low < query.min:
        return Signal(name, None, f"is {low:g}, below {query.min:g}", query.for_seconds, low)
    if len(numbers) < len(values):
        return Signal(name, missing="returned NaN for some series")
    return Signal(name, value=low if query.max is None else high)


def from_alarm(alarm: str, state: str | Unread | None) -> Signal:
    name = f"alarm {alarm}"
    if isinstance(state, Unread):
        return Signal(name, missing=f"cannot be read: {state.cause}")
    if state == "ALARM":
        return Signal(name, breach="is in ALARM")
    if state == "OK":
        return Signal(name)
    return Signal(name, missing=f"is in {state}" if state else "is not a metric alarm in this region")


def breaches(before: Mapping[str, float], signals: Sequence[Signal], now: float) -> dict[str, float]:
    """Since when each signal has been out of bounds. Only a good value ends a breach; a missing one does not."""
    return {
        signal.name: before.get(signal.name, now)
        for signal in signals
        if signal.breach or (signal.missing and signal.name in before)
    }


def confirmed(since: Mapping[str, float], signals: Sequence[Signal], now: float) -> str | None:
    return next((f"{s.name} {s.breach}" for s in signals if s.breach and now - since[s.name] >= s.for_seconds), None)
