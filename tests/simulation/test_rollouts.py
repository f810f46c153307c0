"""Rollouts at sizes and over times that a sandbox cannot afford."""

import math

import pytest

from tests.simulation.stories import (
    AT_ONCE,
    BAD,
    NEW,
    NEWER,
    OLD,
    REFUSED,
    change,
    command,
    item,
    sample,
    serving,
    start,
    waiting_at,
)
from tests.simulation.world import AP, EU, US, World


@pytest.mark.parametrize("replicas", [1, 2, 3, 4, 7, 20, 101])
@pytest.mark.parametrize("fraction", [None, 0.3, 1])
def test_a_rollout_keeps_to_its_spare_pods_and_no_pod_carries_more_than_its_share(replicas, fraction):
    world = World(gpus=256, node_gpus=64)
    llm = start(world, item(replicas=replicas, rolling_update_percentage=fraction))
    pods = sample(world, lambda: len(llm.pods(US)))
    excess = sample(world, lambda: max(share - 100 * len(ready) / replicas for share, ready in llm.traffic(US)))
    change(llm, image=NEW)
    assert (llm.state, llm.ready(US)) == ("HEALTHY", [NEW] * replicas)
    assert llm.loads(US) == [OLD] * replicas + [NEW] * replicas
    assert max(pods) <= replicas + (math.ceil(replicas * fraction) if fraction else 1)
    # Weights are whole thousandths.
    assert max(excess) <= 0.1


def test_default_waves_are_one_region_then_two_then_the_rest():
    regions = [US, EU, AP, "us-west-2", "ca-central-1"]
    llm = start(World(clusters={region: {"name": "c"} for region in regions}), item(regions))
    change(llm, image=NEW)
    waves = [tuple(rollout["wave"]) for rollout in llm.events("Rollout Changed") if rollout["wave"]]
    assert list(dict.fromkeys(waves)) == [(US,), (EU, AP), ("us-west-2", "ca-central-1")]


def test_a_region_that_is_dark_for_a_week_pauses_and_never_rolls_back():
    world, llm = serving([US, EU], replicas=2)
    world.set_reachable(EU, False)
    change(llm, image=NEW)
    world.skip(7 * 86400)
    world.settle()
    assert (llm.phase, llm.regions[EU]["state"], llm.ready(US)) == ("paused", "error", [NEW, NEW])
    assert EU in llm.rollout["message"]
    world.set_reachable(EU, True)
    world.settle()
    assert (llm.state, llm.ready(EU)) == ("HEALTHY", [NEW, NEW])


def test_an_execution_that_dies_is_replaced_and_the_rollout_goes_on():
    world, llm = serving(replicas=2)
    llm.set(image=NEW)
    world.run_until(lambda: NEW in llm.ready(US))
    world.executions.end_all()
    world.settle()
    assert (llm.ready(US), len(world.executions.started)) == ([NEW, NEW], 2)


def test_only_the_state_machine_takes_steps():
    world, llm = serving(replicas=2)
    world.suspended.add("step")
    change(llm, image=NEW)
    assert llm.loads(US) == [OLD, OLD]


def test_after_a_failure_a_new_region_and_a_restart_use_the_last_good_revision():
    world, llm = serving()
    change(llm, image=BAD)
    for state in ("stopped", "running"):
        llm.edit(target_regions=[US, EU], desired_state=state)
        world.settle()
    assert (llm.state, llm.ready(US), llm.loads(EU)) == ("DEPLOY_FAILED", [OLD], [OLD])


def test_a_fix_rolls_out_though_the_rollback_before_it_cannot_finish():
    world, llm = serving([US, EU], replicas=2)
    world.set_reachable(EU, False)
    change(llm, image=NEW)
    world.clusters[US].broken, world.clusters[EU].broken = {OLD}, {NEW}
    world.set_reachable(EU, True)
    world.settle()
    assert (llm.phase, llm.ready(US)) == ("rolling_back", [NEW, NEW])
    change(llm, image=NEWER)
    assert (llm.state, llm.ready(US)) == ("HEALTHY", [NEWER] * 2)


def test_the_last_20_revisions_are_kept():
    world, llm = serving(rollout=AT_ONCE)
    for number in range(24):
        llm.set(image=f"repo/good:v{number}")
        world.run(90)
    assert [entry["image"] for entry in llm.history] == [f"repo/good:v{number}" for number in range(4, 24)]
    assert world.product.stored_revisions("llm") == {entry["revision"] for entry in llm.history}


@pytest.mark.parametrize("first", [OLD, REFUSED])
def test_a_workload_that_the_cluster_refuses_blocks_no_later_revision(first):
    _, llm = serving(replicas=2, image=first)
    change(llm, image="repo/refused:2")
    assert llm.state == "DEPLOY_FAILED"
    change(llm, image=NEW)
    assert (llm.state, llm.ready(US)) == ("HEALTHY", [NEW] * 2)


@pytest.mark.parametrize("action", ["resume", "promote"])
def test_a_rollout_pauses_before_it_changes_the_only_region_that_serves(action):
    world, llm = serving([US, EU])
    world.clusters[EU].sicken(*llm.pods(EU))
    world.run(200)
    change(llm, image=NEW)
    assert (llm.phase, llm.share(US, NEW)) == ("paused", 0)
    assert US in llm.rollout["message"] or EU in llm.rollout["message"]
    llm.command(action)
    world.run_until(lambda: llm.ready(US) == [NEW])


def test_the_old_replica_stays_if_the_new_one_falls_sick_just_before_it_gets_all_the_traffic():
    world, llm = serving(rollout=waiting_at(50))
    change(llm, image=NEW)
    world.clusters[US].sicken(next(pod for pod in llm.pods(US) if pod.image == NEW))
    ready = sample(world, lambda: len(llm.ready(US)))
    llm.command("approve")
    world.run(120)
    assert min(ready) == 1


def test_a_first_revision_that_is_refused_makes_way_though_its_successor_is_ready_before_that_is_known():
    world = World()
    llm = world.endpoint()
    world.suspended.add("reconcile")
    llm.put(item(image=REFUSED))
    world.run(130)
    llm.set(image=NEW)
    world.suspended.clear()
    world.settle()
    assert (llm.state, llm.ready(US)) == ("HEALTHY", [NEW])


def test_stable_comes_back_though_two_abandoned_revisions_hold_the_spare_replica():
    _, llm = serving([US, EU], waiting_at(50))
    change(llm, image=NEW)
    command(llm, "approve")
    change(llm, image=NEWER)
    assert llm.ready(US) == [NEW, NEWER]
    command(llm, "abort")
    assert (llm.phase, llm.ready_by_region()) == ("rolled_back", {US: [OLD], EU: [OLD]})


def test_the_stable_revision_stays_good_when_a_cluster_that_strayed_from_it_cannot_start_it():
    world, llm = serving([US, EU], waiting_at(50))
    change(llm, image=NEW)
    command(llm, "approve")
    world.lose_table()
    world.settle()
    world.clusters[US].broken = {OLD}
    change(llm, image=OLD)
    outcomes = {entry["revision"]: entry["outcome"] for entry in llm.history}
    assert (llm.state, llm.ready(US), outcomes[llm.status["revision"]]) == ("DEPLOY_FAILED", [NEW], "completed")
