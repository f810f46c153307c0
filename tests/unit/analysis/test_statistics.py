"""The guarantees of the tests, exactly where they can be computed and by seeded simulation elsewhere."""

import itertools
from math import comb

import numpy as np
import pytest

from inferfleet.decide.cluster.analysis import betting, statistics
from inferfleet.decide.cluster.analysis.meter import Interval
from inferfleet.model.api.analysis import Analysis
from inferfleet_bench.analysis import NOISY
from inferfleet_bench.analysis_rollouts import Plan, sequential, simulate
from inferfleet_bench.analysis_traffic import World, region
from tests.unit.analysis.fleet import Fleet


def binomial(n, p):
    return [(k, comb(n, k) * p**k * (1 - p) ** (n - k)) for k in range(n + 1)]


@pytest.mark.parametrize(("ours", "theirs"), [(1, 30), (10, 10), (25, 2)])
@pytest.mark.parametrize("stable_rate", [0, 0.02, 0.5])
def test_no_bet_on_errors_gains_at_the_edge_of_tolerance(ours, theirs, stable_rate):
    edge = 1.5 * stable_rate + 0.005
    split = sum(
        p * q * np.array(betting.on_error_split(ours, x, theirs, y, 1.5, 0.005))
        for (x, p), (y, q) in itertools.product(binomial(ours, edge), binomial(theirs, stable_rate))
    )
    limit = sum(p * np.array(betting.on_error_rate(ours, x, edge)) for x, p in binomial(ours, edge))
    assert max(split) <= 1 + 1e-9
    assert max(limit) == pytest.approx(1)


def test_all_the_capital_ever_paid_in_is_one():
    bet = betting.Bet()
    for _ in range(20_000):
        bet = betting.play(bet, [1.0, 1.0])
    assert 0.999 < bet.e_value <= 1


def test_a_long_good_spell_does_not_bury_a_regression():
    analysis, tests = Analysis(), statistics.Tests()
    limits = statistics.thresholds(analysis, 3)
    for _ in range(10_000):
        tests = statistics.weigh(tests, Interval(120), Interval(1080, 1), analysis)
    assert statistics.convicting(tests, limits) is None
    tests = statistics.weigh(tests, Interval(120, 24), Interval(1080, 1), analysis)
    assert statistics.convicting(tests, limits) == "error_split"


@pytest.mark.parametrize("world", [World(0.02, 0.02), NOISY], ids=["errors", "latency"])
def test_equal_versions_are_seldom_rolled_back(world):
    assert simulate(world, 20, Plan(300, 300, 10), 100, seed=7)["inferfleet"].rolled_back <= 0.01


def test_heavy_tails_do_not_convict_a_canary_that_has_most_of_the_traffic():
    canary, stable = region(np.random.default_rng(7), World(heavy_tails=True), 20, np.full(1500, 0.98), 10)
    assert [sequential(canary, stable, run, 1500) for run in range(10)] == [None] * 10


@pytest.mark.parametrize("world", [World(canary_errors=0.05), World(slowdown=2)], ids=["errors", "latency"])
def test_the_simulation_stops_at_the_same_look_as_the_examiner(world):
    canary, stable = region(np.random.default_rng(7), world, 20, np.full(100, 0.1), 3)
    for run in range(3):
        fleet = Fleet({"warmup_requests": 0})
        fleet.stable[0].in_flight = 1000
        seen = [fleet.look().outcome]
        for intervals in zip(canary.intervals(run), stable.intervals(run), strict=True):
            for pod, interval in zip((fleet.canary[0], fleet.stable[0]), intervals, strict=True):
                pod.succeeded += interval.requests - interval.errors
                pod.failed += interval.errors
                pod.in_flight += interval.backlog
                pod.seconds += interval.latency.seconds
                pod.first_token_seconds += interval.first_token.seconds
            seen.append(fleet.look(5).outcome)
        assert seen.index("failing") == sequential(canary, stable, run, 100)
