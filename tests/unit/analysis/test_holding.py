"""When a stage counts as held, and what is said when there is nothing to judge by."""

import threading

import pytest

from inferfleet.flows.cluster import canary
from tests.unit.analysis.fleet import START, Fleet, Pod, outcomes


def test_each_stage_is_held_for_its_time_and_the_evidence_carries_over():
    fleet = Fleet(weight=50)
    assert [verdict.held for verdict in fleet.run(60)] == [None] * 12 + [0]
    fleet.change(stage=None)
    assert {verdict.held for verdict in fleet.run(100)} == {0}
    fleet.change(stage=1)
    verdicts = fleet.run(65)
    assert [verdict.held for verdict in verdicts] == [None] * 12 + [1]
    assert verdicts[-1].evidence["canary_requests"] + verdicts[-1].evidence["stable_requests"] == 225 * 20


def test_a_two_second_hold_ends_on_time():
    fleet = Fleet(installed={"timings": {"scrape_seconds": 0.5}}, hold_seconds=2, weight=50)
    assert [verdict.held for verdict in fleet.run(2)] == [None] * 4 + [0]


@pytest.mark.parametrize("arm", ["canary", "stable"])
@pytest.mark.parametrize(
    ("answer", "cause"),
    [(503, "HTTP 503"), (404, "404"), ("python_info 1\n", "no known"), ("vllm:num_requests_running x\n", "malformed")],
)
def test_unreadable_metrics_pause_the_clock_until_they_return(arm, answer, cause):
    fleet = Fleet(weight=50)
    fleet.run(30)
    pod = getattr(fleet, arm)[0]
    pod.answer = answer
    paused = fleet.run(40)
    assert outcomes(paused) == {"no_data"}
    assert f"{arm} pod {pod.name}" in paused[-1].message
    assert cause in paused[-1].message
    pod.answer = None
    assert [(verdict.outcome, verdict.held) for verdict in fleet.run(35)] == [("passing", None)] * 6 + [("passing", 0)]


def test_one_unreadable_pod_among_many_does_not_pause():
    fleet = Fleet()
    fleet.stable += [Pod("old-1"), Pod("old-2", answer=503)]
    assert outcomes(fleet.run(30)) == {"passing"}


def test_a_scrape_that_hangs_is_given_up(monkeypatch):
    monkeypatch.setattr(canary, "DEADLINE_SECONDS", 0.05)
    fleet, released = Fleet(), threading.Event()
    fleet.canary[0].metrics = lambda: released.wait(10) and ""
    verdict = fleet.look()
    released.set()
    assert (verdict.outcome, "no answer within" in verdict.message) == ("no_data", True)


def test_a_canary_that_gets_nothing_is_never_held_and_recovers_with_traffic():
    fleet = Fleet(hold_seconds=10)
    verdicts = fleet.run(100, rate=2, share=0)
    assert {verdict.held for verdict in verdicts} == {None}
    assert outcomes(verdicts[:12]) == {"passing"}
    assert verdicts[-1].outcome == "no_data"
    assert "stable finished 200 requests and the canary none" in verdicts[-1].message
    assert outcomes(fleet.run(100, rate=0)) == {"no_data"}
    verdict = fleet.run(15, share=0.5)[-1]
    assert (verdict.outcome, verdict.held) == ("passing", 0)


@pytest.mark.parametrize("seed", range(3))
def test_thin_traffic_is_no_reason_to_pause(seed):
    verdicts = Fleet(seed=seed, hold_seconds=300).run(400, rate=2)
    assert outcomes(verdicts) == {"passing"}
    assert verdicts[-1].held == 0


def test_a_canary_that_finishes_nothing_it_accepts_is_not_idle():
    fleet = Fleet(weight=100, stable=None)
    fleet.canary[0].in_flight = 7
    verdicts = fleet.run(100, rate=0)
    assert {verdict.held for verdict in verdicts} == {None}
    assert (verdicts[-1].outcome, "in flight" in verdicts[-1].message) == ("no_data", True)


def test_an_idle_endpoint_goes_on_by_health():
    verdict = Fleet().run(60, rate=0)[-1]
    assert (verdict.outcome, verdict.held) == ("idle", 0)


def test_one_request_to_stable_does_not_keep_an_idle_endpoint_waiting():
    fleet = Fleet()
    fleet.run(5, rate=0.2, share=0)
    verdict = fleet.run(60, rate=0)[-1]
    assert (verdict.outcome, verdict.held) == ("idle", 0)


def test_a_step_of_weight_zero_is_not_starved():
    verdict = Fleet(weight=0).run(60)[-1]
    assert (verdict.outcome, verdict.held) == ("idle", 0)


def test_nothing_is_missing_before_the_canary_has_weight():
    fleet = Fleet(weight=0, stage=None)
    fleet.canary = []
    assert outcomes(fleet.run(10)) == {"idle"}
    fleet.change(weight=10, stage=0)
    verdict = fleet.look(5)
    assert (verdict.outcome, verdict.message) == ("no_data", "no canary pod is ready")


@pytest.mark.parametrize(("framework", "answer"), [("generic", 404), ("generic", "<html>"), ("ray-serve", 500)])
def test_an_engine_without_metrics_goes_on_by_health(framework, answer):
    fleet = Fleet()
    fleet.frameworks["new"], fleet.canary[0].answer = framework, answer
    verdicts = fleet.run(60)
    assert (outcomes(verdicts), verdicts[-1].held) == ({"no_metrics"}, 0)


def test_an_unknown_engine_that_cannot_be_reached_or_loses_its_metrics_is_missing_data():
    fleet = Fleet()
    fleet.frameworks["new"] = "generic"
    seen = []
    for fleet.canary[0].answer in (503, None, 404):
        seen.append(fleet.run(5)[-1].outcome)
    assert seen == ["no_data", "passing", "no_data"]


@pytest.mark.parametrize(("framework", "port"), [("generic", 8000), ("triton", 8002)])
def test_a_pod_is_judged_by_the_names_it_exposes(framework, port):
    fleet = Fleet()
    fleet.frameworks["new"], fleet.canary[0].error_rate = framework, 1
    assert fleet.run(10)[-1].outcome == "failing"
    assert set(fleet.scraped) == {("new-0", port), ("old-0", 8000)}


def test_a_stable_without_metrics_leaves_the_limits():
    fleet = Fleet()
    fleet.frameworks["old"], fleet.stable[0].answer = "generic", 404
    verdict = fleet.run(60)[-1]
    assert (verdict.outcome, verdict.held, "absolute limits" in verdict.message) == ("passing", 0, True)


def test_with_engine_metrics_off_nothing_is_scraped():
    fleet = Fleet({"engine_metrics": False})
    verdict = fleet.run(60)[-1]
    assert (verdict.outcome, verdict.held, fleet.scraped) == ("no_metrics", 0, [])


@pytest.mark.parametrize(("gap", "watched"), [("covered", 610), ("restart", 25), ("new pod", 25), ("no metrics", 25)])
def test_a_gap_counts_only_if_counters_cover_it(gap, watched):
    fleet = Fleet({"engine_metrics": gap != "no metrics"}, weight=50)
    fleet.run(10)
    if gap == "restart":
        fleet.canary[0].restart()
    if gap == "new pod":
        fleet.canary = [Pod("new-1", START + 500)]
    fleet.traffic(100)
    assert fleet.look(600).evidence["watched_seconds"] == watched
