"""The router's Prometheus metrics. Requests only add to plain numbers; the text is made when it is asked for."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from inferfleet.router.call import Call
from inferfleet.router.fleet import Fleet

PREFIX = "inferfleet_router"
BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class _Histogram:
    __slots__ = ("counts", "seconds")

    def __init__(self) -> None:
        self.counts, self.seconds = [0] * (len(BUCKETS) + 1), 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.seconds += seconds


class Metrics:
    """Every label's value is the name of an endpoint, a model, a key or a region, and none is a caller's own text."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._requests: Counter[tuple[str, int]] = Counter()
        self._events: Counter[tuple[str, str]] = Counter()
        self._tokens: defaultdict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0])
        self._durations: defaultdict[str, _Histogram] = defaultdict(_Histogram)
        self._first_tokens: defaultdict[str, _Histogram] = defaultdict(_Histogram)

    def record(self, call: Call, endpoint: str, seconds: float) -> None:
        self._requests[endpoint, call.status] += 1
        if not endpoint:
            return
        self._durations[endpoint].add(seconds)
        if call.first_token_at:
            self._first_tokens[endpoint].add(call.first_token_at - call.arrived)
        if call.prompt_tokens or call.completion_tokens:
            tokens = self._tokens[call.caller.key.name, call.model]
            tokens[0] += call.prompt_tokens
            tokens[1] += call.completion_tokens
        forwarded = call.served_by and not call.revision
        if call.retries or call.was_held or call.broke or forwarded:
            happened = {"retried": call.retries, "held": call.was_held, "broken": call.broke, "forwarded": forwarded}
            self._events.update((endpoint, event) for event, did in happened.items() if did)

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        tokens = {
            (*labels, kind): count
            for labels, counts in self._tokens.items()
            for kind, count in zip(("prompt", "completion"), counts, strict=True)
        }
        endpoints = [one for one in self._fleet.endpoints.values() if one.route]
        pools = [pool for one in endpoints for pool in one.arms]
        by_pool = ("endpoint", "revision")
        outcomes = {
            (pool.endpoint, pool.revision, outcome): getattr(pool.counts, outcome)
            for pool in pools
            for outcome in (("succeeded", "failed", "refused", "dropped") if pool.used else ())
        }
        counter, gauge = CounterMetricFamily, GaugeMetricFamily
        yield _family(counter, "requests", "Requests, by the status they got.", ("endpoint", "status"), self._requests)
        yield _family(counter, "request_events", "Requests that met with this.", ("endpoint", "event"), self._events)
        yield _family(counter, "first_tries", "What the canary analysis counts.", (*by_pool, "outcome"), outcomes)
        yield _family(counter, "tokens", "Tokens that this region served.", ("key", "model", "type"), tokens)
        for name, meaning, read in (
            ("in_flight", "Requests that are at a pod.", lambda pool: pool.in_flight),
            ("queued", "Requests that wait for a place at a pod.", lambda pool: pool.waiting),
            ("ready_pods", "Pods that take requests.", lambda pool: len(pool.pods)),
            ("weight", "The percentage of requests.", lambda pool: pool.arm.weight),
        ):
            yield _family(gauge, name, meaning, by_pool, {(one.endpoint, one.revision): read(one) for one in pools})
        held = {(one.name,): one.held for one in endpoints}
        yield _family(gauge, "held", "Requests that wait for any pod to be ready.", ("endpoint",), held)
        yield _histograms("request_seconds", "From a request's arrival to its answer's end.", self._durations)
        yield _histograms("first_token_seconds", "From a stream's arrival to its first event.", self._first_tokens)


def _family(kind: Any, name: str, meaning: str, labels: Iterable[str], values: Mapping[Any, float]) -> Any:
    family = kind(f"{PREFIX}_{name}", meaning, labels=list(labels))
    for key, value in values.items():
        family.add_metric(list(map(str, key)), value)
    return family


def _histograms(name: str, meaning: str, by_endpoint: Mapping[str, _Histogram]) -> Metric:
    family = HistogramMetricFamily(f"{PREFIX}_{name}", meaning, labels=["endpoint"])
    for endpoint, one in by_endpoint.items():
        buckets = zip((*map(str, BUCKETS), "+Inf"), accumulate(one.counts), strict=True)
        family.add_metric([endpoint], list(buckets), one.seconds)
    return family
