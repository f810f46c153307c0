"""`abort`, `pause`, `rollback`, `stopped` and `deleted` are obeyed whatever else the item holds."""

import pytest

from tests.simulation.stories import (
    AT_ONCE,
    NEW,
    OLD,
    change,
    command,
    item,
    serving,
    start,
    waiting_at,
)
from tests.simulation.world import EU, US, World

ODD_VALUES = {
    "a binary author": {"created_by": b"\xff\x00"},
    "a binary env value": {"spec": {"image": OLD, "env": {"KEY": b"\xff\x00"}}},
    "a number of 40 digits": {"billing_id": 10**39},
}


def test_a_retry_after_a_failed_rollback_ends_the_failure():
    world, llm = serving()
    change(llm, image=NEW)
    world.clusters[US].broken, stable = {OLD}, llm.status["revision"]
    for action in ("rollback", "retry"):
        command(llm, action, revision=stable)
    assert (llm.state, llm.ready(US)) == ("HEALTHY", [NEW])


@pytest.mark.parametrize(
    ("action", "accepted", "ready"),
    [
        ("abort", True, [OLD] * 2),
        ("rollback", True, [OLD] * 2),
        ("pause", True, [OLD, NEW]),
        ("approve", False, [OLD, NEW]),
    ],
)
def test_while_the_spec_has_a_typo_only_the_brakes_are_obeyed(action, accepted, ready):
    _, llm = serving(rollout=waiting_at(50), replicas=2)
    change(llm, image=NEW)
    change(llm, replicsa=3)
    command(llm, action)
    assert ((llm.status.get("command") or {}).get("accepted"), llm.ready(US)) == (accepted, ready)
    assert (llm.phase == "paused") == (action == "pause")


@pytest.mark.parametrize("state", ["stopped", "deleted"])
@pytest.mark.parametrize("odd", ODD_VALUES)
def test_an_item_with_an_odd_value_can_still_be_stopped_and_deleted(odd, state):
    world, llm = serving()
    llm.edit(**ODD_VALUES[odd])
    world.settle()
    llm.edit(desired_state=state)
    world.settle()
    assert (llm.pods(US), llm.item is None) == ([], state == "deleted")


def test_an_endpoint_of_30_regions_and_20_pinned_revisions_can_be_deleted():
    regions = [US, *(f"eu-west-{number}" for number in range(1, 30))]
    gateways = [{"name": "inference", "namespace": "gateway", "controller": "alb"}]
    world = World(gpus=2, clusters={region: {"name": "c", "gateways": gateways} for region in regions})
    llm = start(world, item(rollout=AT_ONCE, model_source="org/model-0"))
    for number in range(1, 20):
        llm.set(model_source=f"org/model-{number}")
        world.run(90)
    llm.edit(target_regions=regions)
    world.run(120)
    llm.edit(desired_state="deleted")
    world.run(300)
    assert (llm.item, llm.ready_by_region()) == (None, {})


@pytest.mark.parametrize("brake", ["pause", "edited approval"])
def test_a_rollout_that_waits_for_a_person_still_does_after_a_stop(brake):
    world, llm = serving(rollout=waiting_at(50), replicas=2)
    change(llm, image=NEW)
    if brake == "pause":
        command(llm, "pause")
    llm.set_rollout(steps=[{"weight": 50}])
    for state in ("stopped", "running"):
        llm.edit(desired_state=state)
        world.settle()
    assert (llm.phase, llm.ready(US)) == ("paused", [OLD] * 2)
    command(llm, "resume")
    assert (llm.state, llm.ready(US)) == ("HEALTHY", [NEW] * 2)


def test_a_rollback_to_a_revision_that_failed_takes_the_usual_steps():
    _, llm = serving(rollout=waiting_at(50), replicas=2)
    change(llm, image=NEW)
    aborted = llm.rollout["revision"]
    command(llm, "abort")
    command(llm, "rollback", to=aborted)
    assert (llm.phase, llm.share(US, NEW)) == ("awaiting_approval", 50)
    assert [entry["outcome"] for entry in llm.history] == ["completed", "started"]


def test_a_region_that_was_abandoned_is_emptied_by_a_prune():
    world, llm = serving([US, EU])
    world.set_reachable(EU, False)
    llm.edit(desired_state="deleted", abandoned_regions=[EU])
    world.run_until(lambda: llm.item is None)
    world.set_reachable(EU, True)
    world.run(60)
    assert llm.ready(EU) == [OLD]
    world.product.prune("llm", [EU])
    world.run(30)
    assert llm.objects(EU) == []
