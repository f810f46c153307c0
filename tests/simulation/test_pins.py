"""What the control plane makes of a pin, whenever and however often that arrives."""

import pytest

from tests.simulation.stories import OLD, change, item, placed_item, serving, start
from tests.simulation.world import EU, US, World

COMMIT, MOVED = "c" * 40, "d" * 40


def arguments(endpoint):
    (pod,) = endpoint.pods(US)
    return " ".join(pod.spec["containers"][0]["args"])


def test_nothing_starts_before_the_pin_and_a_lost_request_is_made_again():
    world = World()
    world.suspended.add("pin")
    llm = start(world, item(model_source="org/model"))
    assert (llm.status["message"], llm.objects(US)) == ("pinning model_source", [])
    world.suspended.clear()
    world.settle()
    assert (llm.state, f"--revision {COMMIT}" in arguments(llm)) == ("HEALTHY", True)


def test_the_first_answer_to_a_pin_stands():
    world, payloads = World(), []
    pin = world.product.pin
    world.product.pin = lambda payload: (payloads.append(payload), pin(payload))
    llm = start(world, item(model_source="org/model"))
    world.hub_commit = MOVED
    pin(payloads[0])
    world.settle()
    assert (llm.state, llm.loads(US), f"--revision {COMMIT}" in arguments(llm)) == ("HEALTHY", [OLD], True)


@pytest.mark.parametrize(("source", "state"), [("org/model", "DEPLOY_FAILED"), (f"org/model@{COMMIT}", "HEALTHY")])
def test_a_gated_model_needs_a_token_or_a_commit(source, state):
    world = World()
    world.hub_failure = "WEIGHTS_GATED"
    llm = start(world, item(model_source=source))
    assert llm.state == state
    assert ("token_secret_arn" if state == "DEPLOY_FAILED" else "left to the engine") in llm.status["message"]


def test_a_placement_for_time_goes_where_the_weights_are():
    world = World()
    world.mirrors[EU] = [("org/model", COMMIT)]
    world.run(1)
    llm = start(world, placed_item({"optimize": "time"}, model_source="org/model", gpu_count=0))
    assert list(llm.regions) == [EU]


def test_a_failed_refresh_never_replaces_pinned_pods_with_unpinned_ones():
    world, llm = serving(model_source="org/model")
    world.hub_failure = "WEIGHTS_TIMEOUT"
    change(llm, weights={"refresh": "1"})
    assert (llm.failure, llm.loads(US)) == ("WEIGHTS_TIMEOUT", [OLD])


def test_with_the_state_table_lost_a_source_that_has_moved_still_changes_nothing():
    world, llm = serving(model_source="org/model")
    world.hub_commit = MOVED
    world.lose_table()
    world.settle()
    assert (llm.state, llm.loads(US), f"--revision {COMMIT}" in arguments(llm)) == ("HEALTHY", [OLD], True)


def test_with_the_state_table_lost_a_source_that_was_left_unpinned_changes_no_pod():
    world = World()
    world.hub_failure = "WEIGHTS_TIMEOUT"
    llm = start(world, item(model_source="org/model"))
    world.hub_failure = None
    world.lose_table()
    world.settle()
    assert (llm.state, llm.loads(US)) == ("HEALTHY", [OLD])
