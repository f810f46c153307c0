"""The split between on-demand and spot."""

import itertools

from inferfleet.decide.control.assign.spot import WAIT_SECONDS, Pods, Split, split
from inferfleet_bench.capacity import policy
from inferfleet_bench.capacity_day import World, arrivals, autoscaled, fixed


def counts(found):
    return found.on_demand, found.spot


def test_the_base_is_on_demand_and_the_rest_spot():
    assert [counts(split(Split(), n, Pods(), Pods(), 0)) for n in (0, 1, 4)] == [(0, 0), (1, 0), (1, 3)]
    assert counts(split(Split(), 4, Pods(), Pods(), 0, base=0)) == (0, 4)


def test_spot_is_lost_covered_and_given_back():
    lost = Pods(1, [0, 100, 100])
    state = split(Split(on_demand=1, spot=4), 5, Pods(1), lost, WAIT_SECONDS - 1)
    assert state == Split(on_demand=1, spot=4, due=WAIT_SECONDS)
    state = split(state, 5, Pods(1), lost, WAIT_SECONDS)
    assert state == Split(on_demand=4, spot=4, cover=3)
    state = split(state, 6, Pods(4), lost, 500)
    assert counts(state) == (5, 5)
    assert split(state, 6, Pods(5), Pods(1), 600) == state, "scheduled is not yet ready"
    state = split(state, 6, Pods(5), Pods(3), 700)
    assert counts(state) == (3, 5)
    assert counts(split(state, 6, Pods(3), Pods(5), 800)) == (1, 5)


def test_a_ready_spot_pod_stays_until_the_base_is_ready():
    state = split(Split(on_demand=1, spot=3), 1, Pods(0), Pods(3), 0)
    assert counts(state) == (1, 1)
    assert counts(split(state, 1, Pods(1), Pods(1), 0)) == (1, 0)


def test_no_step_costs_ready_pods_that_are_still_wanted():
    for on_demand, spot, replicas, base in itertools.product(range(5), range(5), range(7), range(3)):
        for sure, cheap in itertools.product(range(on_demand + 1), range(spot + 1)):
            for pending in range(spot - cheap + 1):
                seen = Pods(sure), Pods(cheap, [0] * pending)
                after = split(Split(on_demand=on_demand, spot=spot), replicas, *seen, 999, base)
                assert min(sure, after.on_demand) + min(cheap, after.spot) >= min(sure + cheap, replicas)
                assert min(base, replicas) <= after.on_demand <= replicas <= after.on_demand + after.spot
                assert after.spot <= replicas


def test_the_cover_is_what_carries_a_day_through_long_outages():
    world = World(outages=2, outage_seconds=4 * 3600, reclaimed=1)
    load = arrivals(world, 0)
    covered = autoscaled(world, load, 0, policy(), mixed=True)
    uncovered = autoscaled(world, load, 0, policy(), mixed=True, wait=86400)
    assert uncovered.served < 0.9 < 0.99 < covered.served
    assert covered.cost < fixed(world, load).cost
