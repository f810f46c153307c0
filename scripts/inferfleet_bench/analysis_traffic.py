"""Simulated traffic in one region of a rollout, as the differences between successive scrapes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from inferfleet.decide.cluster.analysis.counters import Timed
from inferfleet.decide.cluster.analysis.meter import Interval

Floats = NDArray[np.float64]

SCRAPE_SECONDS = 5
REPLICAS = 4
LATENCY_SECONDS = 5.0
FIRST_TOKEN_SECONDS = 0.3
TOKEN_SECONDS = 0.025
PACE_DEVIATION = 0.3
# The share of answers that finish 0, 1, 2... scrapes after they were asked for. Errors return at once.
FINISHES_AFTER = (0.4, 0.35, 0.15, 0.06, 0.04)
POOL = 1 << 21


@dataclass(frozen=True)
class Wander:
    """A log-normal factor whose logarithm has this deviation, and forgets its past over this time."""

    deviation: float = 0.0
    seconds: float = 30.0

    def draw(self, random: np.random.Generator, *shape: int) -> Floats:
        if not self.deviation:
            return np.ones(shape)
        memory = np.exp(-SCRAPE_SECONDS / self.seconds)
        path = random.normal(0, self.deviation, shape)
        for look in range(1, shape[-1]):
            path[..., look] = memory * path[..., look - 1] + np.sqrt(1 - memory**2) * path[..., look]
        return np.exp(path - self.deviation**2 / 2)


@dataclass(frozen=True)
class World:
    stable_errors: float = 0.001
    canary_errors: float = 0.001
    slowdown: float = 1.0
    only_at_full_load: bool = False
    """The canary fails like stable until it has all of the traffic."""
    heavy_tails: bool = False
    """Of the lengths of prompts and answers, and so of their times."""
    timed_tokens: bool = True
    """Whether the engine says how long tokens take, as vLLM, SGLang and TGI do."""
    shared: Wander = Wander()
    """Scales both arms' times and error rates."""
    per_pod: Wander = Wander()
    """Scales one pod's times."""


@cache
def _running_totals(heavy: bool) -> Floats:
    """Of times with a mean of 1. A difference of two entries is the total of that many requests, in one step."""
    random = np.random.default_rng(0)
    times = random.pareto(1.5, POOL) + 0.2 if heavy else random.lognormal(0, 0.6, POOL)
    return np.concatenate([[0.0], np.cumsum(times / times.mean())])


class Side:
    """One arm's intervals, as arrays of [run, look]."""

    def __init__(
        self, random: np.random.Generator, arrivals: Floats, error_rate: Floats, slowness: Floats, world: World
    ) -> None:
        self.errors = random.poisson(arrivals * error_rate)
        asked, answered = np.zeros_like(self.errors), np.zeros_like(self.errors)
        for lag, share in enumerate(FINISHES_AFTER):
            batch = random.poisson(arrivals * (1 - error_rate) * share)
            asked += batch
            answered[:, lag:] += batch[:, : batch.shape[1] - lag]

        def size(heavy: bool) -> Floats:
            """The sum of so many requests' sizes, each 1 on average."""
            totals, start = _running_totals(heavy), random.integers(0, POOL - answered)
            return np.asarray(totals[start + answered] - totals[start])

        lengths = size(world.heavy_tails)
        tokens = lengths * LATENCY_SECONDS / TOKEN_SECONDS * world.timed_tokens
        # Each answer also has a pace of its own, as the batch around it changes. Long answers weigh most in the mean.
        pace = random.lognormal(0, PACE_DEVIATION / np.maximum(answered, 1) ** (0.25 if world.heavy_tails else 0.5))
        times = (
            lengths * pace * LATENCY_SECONDS,
            size(world.heavy_tails) * FIRST_TOKEN_SECONDS,
            tokens * pace * TOKEN_SECONDS,
        )
        self.requests = answered + self.errors
        counts = [self.requests, self.errors, asked - answered, answered, tokens]
        self._columns = np.stack([*counts, *(seconds * slowness for seconds in times)], axis=-1)

    def drop(self, looks: int) -> None:
        self.requests, self.errors = self.requests[:, looks:], self.errors[:, looks:]
        self._columns = self._columns[:, looks:]

    def intervals(self, run: int) -> Iterator[Interval]:
        nothing = Interval()
        for requests, errors, backlog, answered, tokens, latency, first_token, token_time in self._columns[
            run
        ].tolist():
            if requests or backlog:
                yield Interval(
                    requests,
                    errors,
                    backlog,
                    Timed(latency, answered),
                    Timed(first_token, answered),
                    Timed(token_time, tokens),
                )
            else:
                yield nothing


def region(random: np.random.Generator, world: World, rate: float, shares: Floats, runs: int) -> tuple[Side, Side]:
    """The canary and stable, given the canary's share of the traffic at each look."""
    # Stable was already serving, so it starts with requests in flight and the canary with none.
    lead = len(FINISHES_AFTER)
    shares = np.concatenate([np.zeros(lead), shares])
    shared = world.shared.draw(random, runs, len(shares))
    pods = world.per_pod.draw(random, 2, REPLICAS, runs, len(shares))
    broken = shares == 1 if world.only_at_full_load else np.ones_like(shares, dtype=bool)
    arms = (
        (shares, np.where(broken, world.canary_errors, world.stable_errors), world.slowdown),
        (1 - shares, np.full_like(shares, world.stable_errors), 1.0),
    )
    sides = []
    for (share, errors, slowdown), factors in zip(arms, pods, strict=True):
        replicas = np.maximum(np.ceil(share * REPLICAS), 1)
        serving = np.arange(REPLICAS)[:, None, None] < replicas
        slowness = slowdown * shared * (factors * serving).sum(axis=0) / replicas
        side = Side(random, share * rate * SCRAPE_SECONDS, np.minimum(errors * shared, 1), slowness, world)
        side.drop(lead)
        sides.append(side)
    return sides[0], sides[1]
