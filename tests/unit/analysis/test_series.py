import base64
import random

import pytest

from inferfleet.adapters.store.records import pack
from inferfleet.decide.cluster.analysis import Evidence
from inferfleet.decide.cluster.analysis.counters import Timed
from inferfleet.decide.cluster.analysis.meter import Interval
from inferfleet.decide.cluster.analysis.series import MOST_POINTS, extend
from tests.unit.analysis.fleet import Fleet


@pytest.mark.parametrize("looks", [1, MOST_POINTS, MOST_POINTS + 1, 1000, 5121])
def test_a_series_is_bounded_even_and_loses_no_request(looks):
    series = ()
    for look in range(looks):
        series = extend(series, look, 10, Interval(3, 1, latency=Timed(0.5, 2)), Interval(look))
    assert min(looks, MOST_POINTS // 2) <= len(series) <= MOST_POINTS
    assert len({point.looks for point in series[:-1]}) <= 1
    assert series[-1].at == looks - 1
    assert [sum(column) for column in zip(*(point.canary for point in series), strict=True)] == [
        looks * each for each in (3, 1, 0.5, 2, 0, 0, 0, 0, 0, 0)
    ]
    assert sum(point.stable.requests for point in series) == sum(range(looks))


def test_a_full_series_of_a_busy_endpoint_takes_under_two_kilobytes():
    rng, series = random.Random(0), ()

    def interval():
        requests = rng.randrange(500, 5000)
        timed = [Timed(requests * mean * rng.random(), requests) for mean in (8, 0.3)]
        return Interval(requests, rng.randrange(9), 0, *timed)

    for look in range(MOST_POINTS * 64):
        series = extend(series, 1.8e9 + 10.03 * look, 50, interval(), interval())
    evidence = Evidence(verdict=Fleet().look(), started_at=0)
    rows = (pack("", "", evidence.model_copy(update={"series": part})) for part in (series[:1], series))
    empty, full = (len(base64.b64decode(row["body"]["B"])) for row in rows)
    assert len(series) == MOST_POINTS
    assert full - empty < 2048


def test_the_series_goes_through_a_trials_steps_and_starts_again_with_the_next_trial():
    fleet = Fleet()
    fleet.run(50)
    fleet.change(weight=50, stage=1)
    fleet.run(50)
    evidence = Evidence.model_validate_json(fleet.stored)
    assert (evidence.series[0].weight, evidence.series[-1].weight) == (10, 50)
    assert sum(point.canary.requests for point in evidence.series) == fleet.canary[0].succeeded > 0
    fleet.change(id="rollout-2")
    fleet.look(10)
    assert len(Evidence.model_validate_json(fleet.stored).series) == 1
