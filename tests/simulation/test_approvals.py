"""Only a person's command gets a revision past a step that asks for approval."""

import pytest

from tests.simulation.stories import NEW, OLD, TO_ZERO, change, command, serving, waiting_at
from tests.simulation.world import EU, US

TWO_STEPS = {"steps": [{"weight": 10}, {"weight": 50, "approve": True}]}


def test_approval_is_asked_for_in_every_wave():
    _, llm = serving([US, EU], waiting_at(50), replicas=2)
    change(llm, image=NEW)
    assert (llm.phase, llm.share(US, NEW), llm.share(EU, NEW)) == ("awaiting_approval", 50, 0)
    command(llm, "approve")
    assert (llm.phase, llm.share(US, NEW), llm.share(EU, NEW)) == ("awaiting_approval", 100, 50)
    command(llm, "approve")
    assert (llm.state, llm.ready_by_region()) == ("HEALTHY", {US: [NEW] * 2, EU: [NEW] * 2})


@pytest.mark.parametrize("cause", ["a lost record", "scaling"])
def test_a_rollout_goes_on_with_more_warm_pods_than_its_step_needs(cause):
    world, llm = serving(rollout=TWO_STEPS, replicas=8)
    change(llm, image=NEW)
    if cause == "scaling":
        change(llm, replicas=4)
        change(llm, replicas=5)
    else:
        world.lose_table()
        world.settle()
    assert llm.phase == "awaiting_approval"


@pytest.mark.parametrize("steps", [[{"weight": 50, "approve": True}], [{"weight": 10}, {"weight": 50}], []])
def test_a_step_that_waits_for_approval_keeps_waiting_however_the_steps_are_edited(steps):
    world, llm = serving(rollout=TWO_STEPS, replicas=2)
    change(llm, image=NEW)
    llm.set_rollout(steps=steps)
    world.settle()
    assert (llm.phase, llm.share(US, NEW)) == ("awaiting_approval", 50)


def test_an_image_that_is_written_while_the_only_replica_loads_still_waits_for_approval():
    world, llm = serving(rollout=waiting_at(10))
    world.clusters[US].load_seconds = 300
    world.clusters[US].kill(*llm.pods(US))
    world.run(160)
    change(llm, image=NEW)
    assert (llm.phase, llm.share(US, NEW)) == ("awaiting_approval", 10)


def test_stopping_and_starting_skips_no_approval():
    world, llm = serving(rollout=waiting_at(50), replicas=2)
    change(llm, image=NEW)
    for state in ("stopped", "running"):
        llm.edit(desired_state=state)
        world.settle()
    assert (llm.phase, llm.share(US, NEW)) == ("awaiting_approval", 50)


def test_a_region_that_is_added_together_with_an_image_skips_no_approval():
    world, llm = serving(rollout=waiting_at(50), replicas=2)
    llm.edit(target_regions=[EU, US], spec={"image": NEW, "replicas": 2})
    world.settle()
    assert llm.phase == "awaiting_approval"
    assert max(llm.share(US, NEW), llm.share(EU, NEW)) == 50


def test_scaling_to_zero_skips_no_approval():
    world, llm = serving(rollout=waiting_at(50), autoscaling=TO_ZERO)
    world.run_until(lambda: not llm.pods(US))
    change(llm, image=NEW)
    assert llm.phase == "awaiting_approval"


def test_writing_the_previous_good_spec_skips_no_approval():
    world, llm = serving(replicas=2)
    change(llm, image=NEW)
    llm.set_rollout(**waiting_at(50))
    llm.set(image=OLD)
    world.settle()
    assert (llm.phase, llm.share(US, OLD)) == ("awaiting_approval", 50)


def test_a_revision_that_was_rolled_back_comes_back_by_an_ordinary_rollout():
    world, llm = serving(replicas=2)
    change(llm, image=NEW)
    command(llm, "rollback")
    change(llm, image=OLD)
    outcomes = {entry["image"]: entry["outcome"] for entry in llm.history}
    (note,) = world.product.plan(llm.item | {"spec": {"image": NEW, "replicas": 2}}).notes
    assert "was rolled back before" in note
    llm.set_rollout(**waiting_at(50))
    llm.set(image=NEW)
    world.settle()
    assert (llm.phase, llm.share(US, NEW)) == ("awaiting_approval", 50)
    assert outcomes[NEW] == "rolled_back"
