"""Stories of a hotfix while a region is down."""

import pytest

from tests.simulation.stories import (
    BAD,
    CRASH,
    NEW,
    NEWER,
    OLD,
    change,
    command,
    item,
    sample,
    serving,
    start,
    waiting_at,
)
from tests.simulation.world import AP, EU, US, World


def hotfix(regions=(US, EU, AP), image=NEW, rollout=None):
    world, llm = serving(regions, rollout)
    world.set_reachable(US, False)
    change(llm, image=image)
    return world, llm


def back(world):
    world.set_reachable(US, True)
    world.settle()


@pytest.mark.parametrize("regions", [(US, EU), (US, EU, AP), (EU, US)])
def test_a_hotfix_goes_on_without_a_region_that_catches_up_later(regions):
    world, llm = hotfix(regions)
    assert (llm.phase, f"`inferfleet rollout skip llm --in {US}`" in llm.rollout["message"]) == ("paused", True)
    command(llm, "skip", region=US)
    assert [llm.ready(region) for region in regions] == [[OLD] if region == US else [NEW] for region in regions]
    assert llm.status["revision"] == llm.rollout["revision"]
    assert (llm.phase, "catches up when it is back" in llm.rollout["message"]) == ("paused", True)
    back(world)
    assert (llm.state, llm.phase, llm.ready(US), llm.loads(EU)) == ("HEALTHY", "completed", [NEW], [OLD, NEW])


def test_a_bad_hotfix_is_still_rolled_back_and_never_serves_in_the_skipped_region():
    world, llm = hotfix(image=BAD)
    shares = sample(world, lambda: llm.share(US, BAD))
    command(llm, "skip", region=US)
    back(world)
    assert (llm.failure, [llm.ready(region) for region in (US, EU, AP)]) == ("ANALYSIS_FAILED", [[OLD]] * 3)
    assert not any(shares)


def test_it_skips_no_approval_and_a_region_that_is_back_in_time_takes_its_steps():
    world, llm = hotfix((US, EU), rollout=waiting_at(50))
    command(llm, "skip", region=US)
    assert (llm.phase, llm.rollout["wave"], f"{US} is skipped" in llm.rollout["message"]) == (
        "awaiting_approval",
        [EU],
        True,
    )
    back(world)
    command(llm, "approve")
    assert (llm.phase, llm.rollout["wave"], llm.share(US, NEW)) == ("awaiting_approval", [US], 50)


def test_later_revisions_fall_back_to_the_hotfix():
    world, llm = hotfix()
    first = llm.rollout["revision"]
    for image in (BAD, NEWER):
        command(llm, "skip", region=US)
        assert llm.ready(EU) == [NEW]
        change(llm, image=image)
    command(llm, "skip", region=US)
    assert llm.ready(EU) == [NEWER]
    command(llm, "rollback", to=first)
    command(llm, "skip", region=US)
    assert llm.ready(EU) == [NEW]
    back(world)
    assert [llm.ready(region) for region in (US, EU, AP)] == [[NEW]] * 3


def test_a_revision_is_not_proven_by_leaving_every_other_region():
    world, llm = hotfix((US, EU), BAD)
    command(llm, "pause")
    command(llm, "skip", region=US)
    llm.edit(target_regions=[US])
    command(llm, "resume")
    back(world)
    assert (llm.failure, llm.ready(US)) == ("ANALYSIS_FAILED", [OLD])


@pytest.mark.parametrize(
    ("regions", "region", "says"),
    [((US,), US, "only region"), ((US, EU), EU, "not known to be unreachable"), ((US, EU), AP, "does not wait for")],
)
def test_refusals(regions, region, says):
    _, llm = hotfix(regions)
    command(llm, "skip", region=region)
    assert (llm.status["command"]["accepted"], says in llm.status["command"]["message"]) == (False, True)


def test_a_cluster_that_goes_dark_is_not_blamed_for_pods_that_had_failed():
    world = World()
    llm = start(world, item(image=CRASH))
    seen = sample(world, lambda: (llm.state, llm.failure, llm.regions[US].get("stale", False)))
    world.set_reachable(US, False)
    llm.set(user_config={"a": 1})
    world.run(300)
    assert set(seen) == {("DEPLOY_FAILED", "CRASH_LOOP", False), ("UNHEALTHY", "CLUSTER_UNREACHABLE", True)}


@pytest.mark.parametrize("router", [False, True])
def test_a_region_that_was_evacuated_in_the_dark_serves_on_while_it_catches_up(router):
    world = World(router=router)
    llm = start(world, item((US, EU)))
    world.set_reachable(US, False)
    world.run(300)
    world.order_cluster(US, "evacuate")
    world.run(600)
    change(llm, image=NEW)
    served = sample(world, lambda: sum(llm.share(US, image) for image in set(llm.ready(US))))
    world.order_cluster(US, "uncordon")
    back(world)
    assert (set(served), llm.ready(US)) == ({100}, [NEW])
