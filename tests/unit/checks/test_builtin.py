"""The built-in checks, against servers that are sound or broken in one way each."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferfleet.checks import measures
from inferfleet.checks.answers import Answer
from inferfleet.checks.judge import judge
from inferfleet.checks.plan import Result
from inferfleet.checks.report import LONGEST_REPORT, read_report, write_report
from tests.unit.checks.servers import Model, arm, plan, verdict

EMBEDS = {"routes": ("/v1/embeddings",)}
FLAWS = {
    "empty": {"says": lambda _: [" "]},
    "repetitive": {"says": lambda prompt: [prompt[:9]] * 50},
    "unreadable": {"says": lambda _: [" дом", "家", " λόγος", " house", "بيت"]},
    "nonsense": {"garbage": True},
    "endless": {"stops": False},
    "queue is full": {"breaks_streams": True},
    "HTTP 404": {"routes": ("/v1/completions",)},
    "HTTP 500": {"fails_every": 1},
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_flaw_fails_new_weights_only_if_stable_is_free_of_it(flaw):
    outcome, message = verdict(Model(**FLAWS[flaw]), Model(), same_weights=False)
    assert (outcome, flaw in message) == ("failed", True)
    assert verdict(Model(**FLAWS[flaw]), Model(**FLAWS[flaw]), same_weights=False).outcome in ("passed", "reported")
    assert verdict(Model(**FLAWS[flaw])).outcome == "reported"


@pytest.mark.parametrize(
    ("drift", "options", "outcome"),
    [
        (0.02, {}, "passed"),
        (0.1, {}, "failed"),
        (0.1, {"tolerance": 0.2}, "passed"),
        (0.1, {"skip": "probabilities"}, "passed"),
        (0.1, {"same_weights": False}, "passed"),
    ],
)
def test_probabilities_are_compared_when_the_weights_are_the_same(drift, options, outcome):
    assert verdict(Model(drift=drift), Model(), **options).outcome == outcome


def test_the_message_has_the_worst_prompt_both_answers_and_the_setting():
    sound = lambda prompt: [f" {word}" for word in prompt.split()]  # noqa: E731
    message = verdict(Model(lambda prompt: [" Stew"] if "soup" in prompt else sound(prompt)), Model(sound)).message
    assert "To 'Give a recipe for tomato soup.' it says ' Stew', and stable ' Give a recipe" in message
    assert message.endswith("as with quantization, add probabilities to rollout.builtin_checks.skip")


def test_the_comparison_generates_at_most_150_tokens_an_arm():
    arms = Model(drift=0.3), Model()
    assert verdict(*arms).outcome == "failed"
    for model in arms:
        bodies = [json.loads(body) for _, _, _, body in model.asked if body]
        assert 100 < sum(body["max_tokens"] for body in bodies if body.get("logprobs")) <= 150


def test_probabilities_are_required_only_if_stable_gives_them():
    assert verdict(Model(logprobs=False), Model(logprobs=False)).outcome == "passed"
    assert "no logprobs" in verdict(Model(logprobs=False), Model()).message


@pytest.mark.parametrize(
    ("change", "same_weights", "words"),
    [
        ({"drift": 0.01}, True, "passed"),
        ({"drift": 0.2}, True, "check similarity failed"),
        ({"drift": 0.1}, False, "passed"),
        ({"garbage": True}, False, "embeddings are nonsense"),
    ],
)
def test_embeddings_are_compared_by_similarity(change, same_weights, words):
    assert words in verdict(Model(**EMBEDS, **change), Model(**EMBEDS), same_weights=same_weights).message


def test_each_name_has_to_stay_except_that_of_weights_which_go():
    stable = Model(names=("llm", "org/weights"))
    assert "refuses the model name 'org/weights'" in verdict(Model(), stable).message
    assert verdict(Model(), stable, same_weights=False).outcome == "passed"


def test_an_occasional_error_is_left_to_the_analysis():
    assert verdict(Model(fails_every=5), Model(fails_every=5)).outcome == "passed"


def test_nothing_is_posted_to_a_server_of_another_kind():
    arms = Model(routes=()), Model(routes=())
    assert verdict(*arms).outcome == "skipped"
    assert {method for model in arms for method, *_ in model.asked} == {"GET"}


def test_a_key_is_sent_and_one_that_is_refused_blocks_without_being_quoted(monkeypatch):
    assert "wants an API key" in verdict(Model(key="sk-right"), Model(key="sk-right")).message
    monkeypatch.setenv("TEST_KEY", "sk-right\n")
    assert verdict(Model(key="sk-right"), Model(key="sk-right")).outcome == "passed"
    outcome, message = verdict(Model(key="sk-other"), Model(key="sk-right"))
    assert (outcome, "sk-right" in message) == ("blocked", False)


def test_a_pod_that_cannot_be_reached_blocks():
    with arm(Model()) as candidate:
        with arm(Model()) as gone:
            pass
        for arms in ((candidate, gone), (gone, candidate)):
            ((outcome, message),) = judge(plan(*arms))
            assert (outcome, "NetworkPolicy" in message) == ("blocked", True)


@pytest.mark.parametrize("fault", [{"drift": 0.2}, {"garbage": True}, {"fails_every": 1}])
@pytest.mark.parametrize("position", [0, 2])
def test_among_equal_pods_the_odd_one_is_found(fault, position):
    with arm(*(Model(**fault if index == position else {}) for index in range(3))) as pods:
        outcomes = [result.outcome for result in judge(plan(pods, every_pod=True))]
    assert outcomes == ["failed" if index == position else "passed" for index in range(3)]


places = st.lists(st.dictionaries(st.sampled_from("abcdefg"), st.floats(0, 0.2), min_size=1, max_size=5), max_size=4)
answers = places.map(lambda tops: Answer("", "", "stop", [], [max(top, key=top.get) for top in tops], tops))


@given(answers, answers)
@settings(derandomize=True, max_examples=100)
def test_the_distance_is_symmetric_bounded_and_zero_to_itself(ours, theirs):
    assert 0 == measures.distance(ours, ours) <= measures.distance(ours, theirs) == measures.distance(theirs, ours) <= 1


@given(
    st.lists(st.builds(Result, st.sampled_from(["passed", "failed", "blocked"]), st.text()), max_size=8),
    st.integers(1, 125),
)
@settings(derandomize=True, max_examples=50)
def test_a_report_fits_a_termination_message_and_keeps_every_outcome(results, times):
    results = [result._replace(message=result.message * times) for result in results] * times
    text = write_report(results)
    assert len(text.encode()) <= LONGEST_REPORT
    assert [one.outcome for one in read_report(json.loads(text))] == [one.outcome for one in results]
