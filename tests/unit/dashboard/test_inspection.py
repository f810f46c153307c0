import pytest

from inferfleet.client import NotFoundError
from inferfleet.client.inspection import Inspector
from tests.unit.dashboard.account import awaiting_approval, rollout_id, updated
from tests.unit.installation import AP, EU, US


def waves(inspection):
    return [(wave.regions, wave.progress) for wave in inspection.waves]


def test_a_rollout_under_way_has_its_waves_and_steps(account, client):
    account.store(awaiting_approval())
    inspection = Inspector(client).inspect("llm")
    assert waves(inspection) == [([US], "present"), ([EU, AP], "ahead")]
    assert [(step.weight, step.approve, step.progress) for step in inspection.steps] == [
        (25, False, "done"),
        (50, True, "present"),
        (100, False, "ahead"),
    ]


@pytest.mark.parametrize(("named", "taken"), [([], [[US], [EU, AP]]), ([[AP, EU]], [[AP, EU], [US]])])
def test_a_completed_rollout_keeps_its_waves(account, client, named, taken):
    account.store(updated({"image": "repo/good:1"}, {"image": "repo/good:2"}, waves=named))
    inspection = Inspector(client).inspect("llm")
    assert (waves(inspection), inspection.steps) == ([(wave, "done") for wave in taken], [])


def test_a_revision_is_compared_with_the_one_that_it_replaced_and_not_with_one_that_failed(account, client):
    account.store(updated({"image": "repo/good:1"}, {"image": "repo/bad:1"}, {"image": "repo/good:2"}))
    newest, failed, first = Inspector(client).inspect("llm").history
    assert (failed.outcome, first.differences, newest.compared_with) == ("failed", None, first.revision)
    assert [(one.before, one.after) for one in newest.differences] == [("repo/good:1", "repo/good:2")]


def test_comparisons_are_of_this_rollout_and_agree_with_the_verdicts_figures(account, client):
    account.store(updated({"image": "repo/good:1"}, {"image": "repo/good:2"}))
    account.judge(US, rollout_id(client), error_rate=0.5)
    account.judge(EU, "the-rollout-before")
    (comparison,) = Inspector(client).inspect("llm").comparisons
    assert (comparison.region, comparison.verdict.outcome) == (US, "failing")
    assert comparison.canary.error_rate == pytest.approx(comparison.verdict.evidence["canary_error_rate"], rel=1e-3)
    assert comparison.series[-1].canary.error_rate > 0.1 > comparison.series[-1].stable.error_rate
    assert (comparison.stable.latency_ms, comparison.stable.first_token_ms) == pytest.approx((1000, 100), rel=0.05)


def test_events_come_newest_first(account, client):
    account.store(world := awaiting_approval())
    found = Inspector(client, events=4).inspect("llm").events
    assert [event.detail for event in found] == [event.detail for event in world.events[:-5:-1]]


def test_polling_reads_neither_revisions_nor_events_again(account, client):
    account.store(awaiting_approval())
    inspector, calls = Inspector(client), []
    first = inspector.inspect("llm")
    client._dynamodb.meta.events.register("before-call", lambda model, **_: calls.append(model.name))
    assert inspector.inspect("llm") == first
    assert sorted(calls) == ["BatchGetItem", "BatchGetItem", "GetItem"]


def test_an_unknown_endpoint_is_not_found(client):
    with pytest.raises(NotFoundError):
        Inspector(client).inspect("llm")
