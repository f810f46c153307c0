"""The split between on-demand and spot."""

import itertools

from inferfleet.decide.control.assign.spot import Split, split
from inferfleet.model.state.observation import SpotStatus
from inferfleet_bench.capacity import policy
from inferfleet_bench.capacity_day import World, arrivals, autoscaled, fixed


def test_the_base_is_on_demand_and_the_rest_spot():
    assert [split(Split(), n, 1, 0, SpotStatus()) for n in (0, 1, 4)] == [(0, 0), (1, 0), (1, 3)]
    assert split(Split(), 4, 0, 0, SpotStatus()) == (0, 4)


def test_spot_is_lost_covered_and_given_back():
    lost = SpotStatus(ready=1, waiting=3, overdue=True)
    assert split(Split(1, 4), 5, 1, 1, lost.but(overdue=False)) == (1, 4)
    assert split(Split(1, 4), 5, 1, 1, lost) == (4, 4)
    assert split(Split(4, 4), 6, 1, 4, lost) == (5, 5)
    assert split(Split(5, 5), 6, 1, 5, SpotStatus(ready=1)) == (5, 5), "scheduled is not yet ready"
    assert split(Split(5, 5), 6, 1, 5, SpotStatus(ready=3)) == (3, 5)
    assert split(Split(3, 5), 6, 1, 3, SpotStatus(ready=5)) == (1, 5)


def test_a_ready_spot_pod_stays_until_the_base_is_ready():
    assert split(Split(1, 3), 1, 1, 0, SpotStatus(ready=3)) == (1, 1)
    assert split(Split(1, 1), 1, 1, 1, SpotStatus(ready=1)) == (1, 0)


def test_no_step_costs_ready_pods_that_are_still_wanted():
    for on_demand, spot, replicas, base in itertools.product(range(5), range(5), range(7), range(3)):
        for sure, cheap in itertools.product(range(on_demand + 1), range(spot + 1)):
            for pending in range(spot - cheap + 1):
                seen = SpotStatus(ready=cheap, waiting=pending, overdue=pending > 0)
                after = split(Split(on_demand, spot), replicas, base, sure, seen)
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
