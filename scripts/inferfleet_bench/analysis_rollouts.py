"""Simulated rollouts, stopped by the product's tests or by a fixed rule."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from inferfleet.decide.cluster.analysis.statistics import Tests, convicting, thresholds, weigh
from inferfleet.model.api.analysis import Analysis
from inferfleet_bench.analysis_traffic import SCRAPE_SECONDS, Floats, Side, World, region

REGIONS = 3
STEPS = (0.1, 0.5)
READ_SECONDS = 1
FIXED_RULE_SECONDS = 60
FIXED_RULE_ERROR_RATE = 0.01
BATCH = 250
ANALYSIS = Analysis()

Rule = Callable[[Side, Side, int, int], int | None]
"""(canary, stable, run, how many looks it gets) -> after how many it fails the canary."""


def sequential(canary: Side, stable: Side, run: int, looks: int) -> int | None:
    tests, limits = Tests(), thresholds(ANALYSIS, REGIONS)
    for look, ours, theirs in zip(range(looks), canary.intervals(run), stable.intervals(run), strict=False):
        tests = weigh(tests, ours, theirs, ANALYSIS)
        if convicting(tests, limits):
            return look + 1
    return None


def fixed(canary: Side, stable: Side, run: int, looks: int, *, misses: int) -> int | None:
    size = FIXED_RULE_SECONDS // SCRAPE_SECONDS
    errors, requests = (
        counts[run, : looks // size * size].reshape(-1, size).sum(axis=1) for counts in (canary.errors, canary.requests)
    )
    missed = np.flatnonzero(errors > FIXED_RULE_ERROR_RATE * requests)
    return int(missed[misses - 1] + 1) * size if len(missed) >= misses else None


RULES: dict[str, Rule] = {
    "inferfleet": sequential,
    "1 miss": partial(fixed, misses=1),
    "5 misses": partial(fixed, misses=5),
}


@dataclass(frozen=True)
class Plan:
    hold_seconds: int
    bake_seconds: int
    shift_seconds: float
    """From a failing verdict until the canary gets no more requests."""
    first_wave_only: bool = False

    @property
    def wave(self) -> Floats:
        looks = [self.hold_seconds // SCRAPE_SECONDS] * len(STEPS) + [self.bake_seconds // SCRAPE_SECONDS]
        return np.repeat([*STEPS, 1.0], looks)

    @property
    def regions(self) -> list[tuple[int, Floats]]:
        """The look at which each starts, and the canary's shares from then on."""
        wave = self.wave
        if self.first_wave_only:
            return [(0, wave)]
        return [(0, np.concatenate([wave, np.ones_like(wave)])), *[(len(wave), wave)] * (REGIONS - 1)]


@dataclass(frozen=True)
class Outcomes:
    stopped_after: Floats
    """Seconds from the canary's first traffic until its last; NaN for a rollout that completed."""
    failed_requests: Floats

    @property
    def rolled_back(self) -> float:
        return float(np.mean(~np.isnan(self.stopped_after)))


def simulate(world: World, rate: float, plan: Plan, runs: int, seed: int) -> dict[str, Outcomes]:
    """Every rule sees the same traffic."""
    random = np.random.default_rng(seed)
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in RULES}
    schedule = plan.regions
    for first in range(0, runs, BATCH):
        batch = min(BATCH, runs - first)
        regions = [(start, shares, *region(random, world, rate, shares, batch)) for start, shares in schedule]
        for name, rule in RULES.items():
            results[name] += [_rollout(rule, regions, run, world, rate, plan) for run in range(batch)]
    return {name: Outcomes(*np.array(rows).T) for name, rows in results.items()}


def _rollout(
    rule: Rule, regions: list[tuple[int, Floats, Side, Side]], run: int, world: World, rate: float, plan: Plan
) -> tuple[float, float]:
    end, stopped = len(regions[0][1]), False
    for start, _, canary, stable in regions:
        if start < end and (looks := rule(canary, stable, run, end - start)):
            end, stopped = start + looks, True
    delay = READ_SECONDS + plan.shift_seconds if stopped else 0.0
    failed = 0.0
    for start, shares, canary, _ in regions:
        if start < end:
            failed += canary.errors[run, : end - start].sum()
            failed += delay * rate * shares[end - start - 1] * world.canary_errors
    return end * SCRAPE_SECONDS + delay if stopped else np.nan, failed
