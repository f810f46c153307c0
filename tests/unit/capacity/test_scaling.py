"""The autoscaler's stories."""

import pytest

from inferfleet.decide.cluster.autoscaler.readings import Reading, summed
from inferfleet.decide.cluster.autoscaler.scaling import scale
from inferfleet.model.api.autoscaling import Autoscaling
from inferfleet.model.state.scaling import Scaling

QUEUE = "https://sqs.us-east-1.amazonaws.com/111122223333/jobs"
ONGOING = {"type": "ongoing_requests", "target": 10}
JOBS = {"type": "sqs_queue_length", "target": 5, "queue_url": QUEUE}


class Endpoint:
    def __init__(self, count, metrics=(ONGOING,), **policy):
        self.policy = Autoscaling(metrics=list(metrics), **{"max_replicas": 50, **policy})
        self.state, self.now = Scaling(count=count), 0

    def run(self, seconds, *, every=10, ready=None, silent=0, queue=None, **totals):
        for _ in range(seconds // every):
            self.now += every
            up = self.state.count if ready is None else ready
            readings = {kind: Reading(total, up - silent) for kind, total in totals.items() if up}
            readings |= {} if queue is None else {QUEUE: Reading(queue)}
            stored = Scaling.model_validate_json(self.state.model_dump_json())
            self.state = scale(self.policy, stored, readings, up, stored.count, self.now)
        return self.state.count


def test_load_that_lasts_scales_up_and_is_sampled_fast_until_it_settles():
    endpoint = Endpoint(2)
    endpoint.run(120, ongoing_requests=15)
    assert not endpoint.state.moving
    assert (endpoint.run(30, ongoing_requests=58), endpoint.state.moving) == (2, True)
    assert endpoint.run(10, ongoing_requests=58) == 6
    assert endpoint.state.reason == "ongoing_requests totals 58, for a target of 10 per replica"
    assert (endpoint.run(60, ongoing_requests=58), endpoint.state.moving) == (6, False)


def test_a_blip_and_a_small_excess_add_nothing():
    endpoint = Endpoint(2)
    endpoint.run(60, ongoing_requests=15)
    endpoint.run(20, ongoing_requests=500)
    assert endpoint.run(60, ongoing_requests=15) == endpoint.run(600, ongoing_requests=20.9) == 2


def test_the_look_back_averages_by_time():
    counts = []
    for look_back in (0, 100):
        endpoint = Endpoint(1, look_back_seconds=look_back, upscale_delay_seconds=0)
        endpoint.run(600, every=60, ongoing_requests=10)
        counts.append(endpoint.run(10, ongoing_requests=210))
    assert counts == [21, 3]


def test_scaling_down_waits_and_goes_to_the_most_that_was_wanted_meanwhile():
    endpoint = Endpoint(8, look_back_seconds=0)
    endpoint.run(100, ongoing_requests=10)
    endpoint.run(10, ongoing_requests=50)
    assert endpoint.run(190, ongoing_requests=10) == 8
    assert endpoint.run(10, ongoing_requests=10) == endpoint.run(100, ongoing_requests=10) == 5
    assert endpoint.run(10, ongoing_requests=10) == 1


def test_steady_load_leaves_the_state_equal():
    endpoint = Endpoint(3)
    endpoint.run(120, every=60, ongoing_requests=25)
    before = endpoint.state
    for load in (22, 29, 24):
        endpoint.run(600, every=60, ongoing_requests=load)
        assert endpoint.state == before


def test_the_highest_metric_wins():
    endpoint = Endpoint(2, [ONGOING, {"type": "kv_cache", "target": 50}])
    assert endpoint.run(600, ongoing_requests=5, kv_cache=190) == 4
    assert endpoint.state.reason.startswith("kv_cache")


@pytest.mark.parametrize("readings", [{}, {"cpu": 0}, {"cpu": 0, "ongoing_requests": 0, "silent": 1}, {"ready": 0}])
def test_missing_metrics_never_scale_down(readings):
    endpoint = Endpoint(4, [ONGOING, {"type": "cpu"}])
    endpoint.run(290, cpu=0, ongoing_requests=0)
    assert endpoint.run(1000, **readings) == 4
    assert "cannot be read" in endpoint.state.held
    assert (endpoint.run(290, cpu=0, ongoing_requests=0), endpoint.state.held) == (4, None)
    assert endpoint.run(60, cpu=0, ongoing_requests=0) == 1


def test_a_partial_reading_still_scales_up():
    assert Endpoint(4).run(60, silent=1, ongoing_requests=70) == 7


def test_time_that_nobody_watched_is_no_delay():
    endpoint = Endpoint(4)
    endpoint.run(20, ongoing_requests=0)
    assert endpoint.run(3600, every=3600, ongoing_requests=0) == 4


def test_a_backlog_behind_loading_pods_does_not_run_away():
    endpoint = Endpoint(2)
    assert endpoint.run(60, ready=2, ongoing_requests=30) == 3
    for backlog in range(40, 400, 10):
        endpoint.run(10, ready=2, ongoing_requests=backlog)
    assert (endpoint.state.count, endpoint.state.moving) == (4, False)
    assert "starting" in endpoint.state.held
    assert endpoint.run(10, ready=4, ongoing_requests=390) > 30


def test_bounds_apply_at_once_even_with_no_metrics():
    assert Endpoint(9, max_replicas=5).run(10) == 5
    assert Endpoint(0, min_replicas=2).run(10) == 2
    assert Endpoint(1, max_replicas=5).run(100, ongoing_requests=900) == 5


def test_a_queue_fed_endpoint_sleeps_and_wakes():
    endpoint, idle = Endpoint(2, [JOBS, {"type": "cpu"}], min_replicas=0), {"cpu": 3}
    assert endpoint.run(900, queue=1, **idle) == endpoint.run(300, queue=0, **idle) == 1
    assert endpoint.run(60, queue=0, **idle) == endpoint.run(600, queue=0) == 0
    assert endpoint.state.held is None
    assert endpoint.run(10, queue=12) == 3
    assert endpoint.state.reason.startswith("woken")


def test_an_unreadable_queue_keeps_the_last_replica():
    assert Endpoint(1, [JOBS], min_replicas=0).run(1000) == 1


def test_an_empty_engine_queue_gives_up_one_replica_per_delay():
    assert Endpoint(8, [{"type": "queued_requests"}]).run(700, queued_requests=0) == 6


def pods_report(endpoint, seconds, kind, each):
    """Every ready pod reports, also those that run beyond the count."""
    for _ in range(seconds // 10):
        endpoint.now += 10
        values = each(endpoint.state.count)
        readings = summed({kind: value} for value in values)
        endpoint.state = scale(
            endpoint.policy, endpoint.state, readings, len(values), endpoint.state.count, endpoint.now
        )
    return endpoint.state.count


@pytest.mark.parametrize("kind", ["memory", "cpu"])
@pytest.mark.parametrize("extra", [1, 3])
def test_pods_beyond_the_count_are_no_load(kind, extra):
    endpoint = Endpoint(2, [{"type": kind, "target": 60}], min_replicas=2)
    assert pods_report(endpoint, 900, kind, lambda count: [55] * (count + extra)) == 2


def test_an_idle_canary_does_not_hide_the_load_of_the_others():
    endpoint = Endpoint(2, [{"type": "cpu", "target": 70}])
    assert pods_report(endpoint, 900, "cpu", lambda count: [200 / count] * count + [1]) == 3


def test_work_that_surge_pods_took_over_does_not_lower_the_count():
    endpoint = Endpoint(10, [{"type": "cpu", "target": 70}])
    assert pods_report(endpoint, 900, "cpu", lambda count: [690 / (count + 5)] * (count + 5)) == 10


def test_an_unreadable_queue_wakes_one_replica_and_then_changes_nothing():
    endpoint = Endpoint(0, [JOBS], min_replicas=0)
    assert endpoint.run(600, queue=0) == 0
    assert (endpoint.run(10), endpoint.state.reason) == (1, "woken: its queue cannot be read")
    endpoint.run(60)
    resting = endpoint.state
    assert (endpoint.run(3600, every=60), endpoint.state, resting.moving) == (1, resting, False)
    assert endpoint.run(600, queue=0) == 0
