"""Which canaries fail, and which must not."""

import json
import zlib

import pytest

from inferfleet.decide.cluster.analysis.statistics import thresholds
from inferfleet.model.api.analysis import Analysis
from tests.unit.analysis.fleet import START, Fleet, Pod, outcomes


def test_a_canary_with_errors_fails_within_seconds_and_stays_failed():
    fleet = Fleet()
    fleet.canary[0].error_rate = 0.5
    verdict = fleet.run(15)[-1]
    assert verdict.outcome == "failing"
    assert f"failed {verdict.evidence['canary_errors']:.0f} of" in verdict.message
    assert verdict.evidence["error_split_e_value"] >= verdict.evidence["error_split_threshold"]

    fleet.canary[0].error_rate = 0
    assert fleet.run(60)[-1] == verdict


def test_a_new_trial_starts_afresh_and_does_not_count_an_old_pods_past():
    fleet = Fleet()
    fleet.canary[0].error_rate = 1
    assert fleet.run(60)[-1].outcome == "failing"
    fleet.canary[0].error_rate = 0
    fleet.change(id="rollout-2")
    verdict = fleet.run(70)[-1]
    assert (verdict.run, verdict.outcome, verdict.evidence["canary_errors"]) == ("rollout-2", "passing", 0)


@pytest.mark.parametrize("rate", [0.02, 0.3])
def test_equally_bad_versions_pass_every_step_and_the_bake(rate):
    fleet = Fleet()
    fleet.canary[0].error_rate = fleet.stable[0].error_rate = rate
    verdicts = fleet.run(100)
    fleet.change(stage=1, weight=100, stable=None)
    assert outcomes(verdicts + fleet.run(100)) == {"passing"}


@pytest.mark.parametrize(("analysis", "outcome"), [({}, "passing"), ({"error_margin": 0}, "failing")])
def test_a_few_errors_against_none_are_within_the_margin(analysis, outcome):
    fleet = Fleet(analysis, weight=50)
    fleet.look()
    for _ in range(30):
        fleet.canary[0].serve(1000, 3)
        fleet.stable[0].serve(1000)
        verdict = fleet.look(5)
    assert verdict.outcome == outcome


def test_the_real_split_counts_and_not_the_weight():
    fleet = Fleet(weight=1)
    fleet.canary[0].error_rate = fleet.stable[0].error_rate = 0.1
    assert outcomes(fleet.run(100, share=0.5)) == {"passing"}


def test_quick_errors_are_set_against_the_slow_requests_still_in_flight():
    fleet = Fleet()
    fleet.look()
    for _ in range(6):
        fleet.canary[0].serve(2, 2)
        fleet.canary[0].in_flight += 98
        fleet.stable[0].serve(900, 18)
        verdict = fleet.look(5)
    assert verdict.outcome == "passing"


def test_a_fault_of_both_arms_while_the_canary_was_unreadable_is_not_the_canarys():
    fleet = Fleet()
    fleet.run(10)
    fleet.canary[0].answer = 503
    fleet.canary[0].error_rate = fleet.stable[0].error_rate = 1
    fleet.run(20)
    fleet.canary[0].answer = None
    fleet.canary[0].error_rate = fleet.stable[0].error_rate = 0
    verdict = fleet.run(10)[-1]
    assert verdict.evidence["canary_errors"] > 20
    assert verdict.outcome == "passing"


@pytest.mark.parametrize("stable", ["gone", "unready", "as bad"])
def test_a_region_that_fails_nearly_everything_fails_with_nothing_to_compare(stable):
    fleet = Fleet()
    fleet.canary[0].error_rate = fleet.stable[0].error_rate = 0.95
    if stable == "as bad":
        assert outcomes(fleet.run(30)) == {"passing"}
    fleet.stable[0].ready = False
    fleet.change(weight=100, stable="old" if stable == "unready" else None)
    verdict = fleet.run(10)[-1]
    assert verdict.outcome == "failing"
    assert f"limit of {50 if stable == 'as bad' else 10}%" in verdict.message


def test_an_error_limit_applies_even_if_stable_is_as_bad():
    fleet = Fleet({"max_error_rate": 0.01}, weight=50)
    fleet.canary[0].error_rate = fleet.stable[0].error_rate = 0.1
    assert "limit of 1%" in fleet.run(60)[-1].message


@pytest.mark.parametrize("weight", [10, 50, 90])
@pytest.mark.parametrize(("timing", "words"), [("latency", "mean latency"), ("first_token", "time to first token")])
def test_a_slow_canary_fails(timing, words, weight):
    fleet = Fleet(weight=weight)
    setattr(fleet.canary[0], timing, 2 * getattr(fleet.stable[0], timing))
    verdict = fleet.run(450 if weight == 90 else 250)[-1]
    assert verdict.outcome == "failing"
    assert words in verdict.message
    assert verdict.evidence[f"{timing}_ratio"] == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(("stable", "canary"), [(1, 1.15), (0.002, 0.008)])
def test_a_slightly_slower_canary_passes(stable, canary):
    fleet = Fleet(weight=50)
    fleet.stable[0].latency, fleet.canary[0].latency = stable, canary
    assert outcomes(fleet.run(400)) == {"passing"}


@pytest.mark.parametrize(("field", "ms"), [("max_latency_ms", 1000), ("max_first_token_ms", 100)])
@pytest.mark.parametrize(("factor", "outcome"), [(0.5, "failing"), (1.1, "passing")])
def test_time_limits_need_no_stable(field, ms, factor, outcome):
    assert Fleet({field: ms * factor}, weight=100, stable=None).run(250)[-1].outcome == outcome


def test_a_pod_is_not_timed_while_it_warms_up():
    fleet = Fleet({"warmup_requests": 100}, weight=50)
    fleet.canary[0].latency = 30
    fleet.run(5)
    fleet.canary[0].latency = 1
    assert fleet.run(30)[-1].evidence["latency_ratio"] == pytest.approx(1, rel=0.1)


def test_errors_count_from_a_new_pods_first_request():
    fleet = Fleet()
    fleet.canary[0].serve(3, 1)
    fleet.run(10, share=0)
    fleet.canary.append(Pod("new-1", fleet.now + 1, succeeded=4, failed=1))
    evidence = fleet.look(5).evidence
    assert (evidence["canary_requests"], evidence["canary_errors"], evidence["stable_requests"]) == (8, 2, 200)


def test_resets_vanished_pods_and_readiness_blips_neither_lose_nor_repeat_requests():
    fleet = Fleet()
    first, second = fleet.canary = [Pod("new-0"), Pod("new-1")]
    fleet.look()
    first.serve(10)
    second.serve(20)
    fleet.look(5)
    first.restart()
    first.serve(15)
    second.ready = False
    fleet.look(5)
    second.ready, second.ready_since = True, fleet.now
    second.serve(1)
    fleet.look(5)
    fleet.canary.remove(first)
    second.succeeded = 2
    assert fleet.look(5).evidence["canary_requests"] == 10 + 20 + 15 + 1 + 2


def test_the_budget_is_split_over_regions_and_tests():
    limits = {"max_error_rate": 0.5, "max_latency_ms": 9000, "max_first_token_ms": 9000, "false_alarm_rate": 0.05}
    evidence = Fleet(limits, regions=4, weight=50).run(30)[-1].evidence
    chances = [1 / value for name, value in evidence.items() if name.endswith("_threshold")]
    every = [1 / value for value in thresholds(Analysis.model_validate(limits), 4).values()]
    assert (len(chances), len(every)) == (6, 9)
    assert 4 * sum(chances) < 4 * sum(every) == pytest.approx(0.05)


def test_a_large_fleet_is_sampled_and_its_evidence_stays_small():
    fleet = Fleet(weight=50)
    fleet.canary = [Pod(f"new-{n}") for n in range(500)]
    fleet.stable = [Pod(f"old-{n}", START - 86_400) for n in range(500)]
    fleet.run(10, rate=400)
    assert len(set(fleet.scraped)) == 64
    for generation in range(3):
        fleet.canary = [Pod(f"new-{generation}-{n}", fleet.now) for n in range(500)]
        assert outcomes(fleet.run(5, rate=400)) == {"passing"}
    assert len(zlib.compress(fleet.stored.encode())) < 8000


def test_overwhelming_evidence_is_still_storable():
    fleet = Fleet()
    fleet.look()
    fleet.canary[0].serve(10**7, 10**7)
    fleet.stable[0].serve(10**8)
    verdict = fleet.look(60)
    assert verdict.outcome == "failing"
    assert "null" not in json.dumps(json.loads(fleet.stored)["tests"])
    assert max(verdict.evidence.values()) < 1e38


@pytest.mark.parametrize(
    ("rate", "words"), [("refusal_rate", "refused with a 4xx"), ("break_rate", "broke off after a 200")]
)
@pytest.mark.parametrize(("canary", "stable", "fails"), [(0.9, 0, True), (0.3, 0.05, True), (0.3, 0.3, False)])
def test_refusals_and_failed_streams_count_as_far_as_they_exceed_stables(rate, words, canary, stable, fails):
    fleet = Fleet()
    setattr(fleet.canary[0], rate, canary)
    setattr(fleet.stable[0], rate, stable)
    verdict = fleet.run(300)[-1]
    assert (verdict.outcome == "failing", words in verdict.message) == (fails, fails)


@pytest.mark.parametrize(("length", "latency", "outcome"), [(150, 3.0, "passing"), (25, 1.0, "failing")])
def test_speed_is_judged_by_the_token_whatever_the_answers_length(length, latency, outcome):
    fleet = Fleet()
    fleet.stable[0].length = 50
    fleet.canary[0].length, fleet.canary[0].latency = length, latency
    assert fleet.run(600)[-1].outcome == outcome


def test_an_engine_that_hides_its_failures_is_never_passing():
    fleet = Fleet()
    fleet.frameworks = dict.fromkeys(fleet.frameworks, "triton")
    fleet.canary[0].image = "nvcr.io/nvidia/tritonserver:25.01-vllm-python-py3"
    verdicts = fleet.run(60)
    assert (outcomes(verdicts), "success before it has run" in verdicts[-1].message) == ({"no_metrics"}, True)
