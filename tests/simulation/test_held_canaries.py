"""A canary that stays at its weight, where it meets failures and commands."""

from tests.simulation.stories import BAD, CRASH, NEW, NEWER, OLD, change, command, serving
from tests.simulation.world import US


def test_a_failed_canary_stays_failed_through_another_failure():
    _, llm = serving()
    for image in (OLD, CRASH, OLD):
        change(llm, image=image, canary={"image": BAD})
    assert (llm.state, llm.loads(US).count(BAD)) == ("DEPLOY_FAILED", 1)


def test_removing_a_canary_whose_promotion_failed_ends_the_failure():
    world, llm = serving(replicas=2, canary={"image": NEW})
    world.clusters[US].broken = {NEW}
    command(llm, "promote")
    assert llm.state == "DEPLOY_FAILED"
    change(llm, canary=None)
    assert (llm.state, llm.ready(US)) == ("HEALTHY", [OLD] * 2)


def test_a_canary_that_a_command_promoted_takes_user_config_and_a_new_canary():
    _, llm = serving(canary={"image": NEW})
    command(llm, "promote")
    change(llm, canary=None, user_config={"a": 1})
    assert [list(files["data"].values()) for files in llm.objects(US, "ConfigMap")] == [['{"a": 1}']]
    change(llm, canary={"image": NEWER}, user_config=None)
    assert llm.ready(US) == [NEW, NEWER]


def test_a_revision_that_had_taken_all_the_traffic_can_be_held_as_a_canary():
    world, llm = serving(rollout={"bake_seconds": 86400}, replicas=2)
    old = llm.status["revision"]
    llm.set(image=NEW)
    world.run_until(lambda: llm.phase == "baking")
    change(llm, image=OLD, canary={"image": NEW})
    assert (llm.phase, llm.regions[US]["revision"], llm.share(US, NEW)) == ("holding", old, 10)
