"""Serving survives a state table that is lost or restored, and a row that is missing."""

import pytest

from tests.simulation.stories import (
    AUTO,
    BAD,
    NEW,
    OLD,
    change,
    command,
    item,
    placed_item,
    priced_world,
    sample,
    serving,
    start,
    waiting_at,
)
from tests.simulation.world import AP, EU, US, World


@pytest.mark.parametrize("image", [OLD, NEW])
def test_what_serves_is_adopted(image):
    world, llm = serving([US, EU], replicas=2)
    world.lose_table()
    ready = sample(world, lambda: min(len(llm.ready(US)), len(llm.ready(EU))))
    change(llm, image=image)
    assert (llm.state, min(ready)) == ("HEALTHY", 2)
    assert llm.loads(EU) == [OLD, OLD] + [NEW, NEW] * (image == NEW)


def test_a_table_restored_to_before_a_rollout_takes_nothing_back():
    world, llm = serving(replicas=2)
    backup = world.state.backup()
    change(llm, image=NEW)
    world.restore_table(backup)
    world.settle()
    assert (llm.state, llm.loads(US)) == ("HEALTHY", [OLD, OLD, NEW, NEW])


def test_a_placed_endpoint_stays_where_it_is_though_a_better_region_has_come_up():
    world = World()
    world.set_reachable(AP, False)
    world.run(1)
    llm = start(world, placed_item(gpu_count=0))
    world.set_reachable(AP, True)
    world.lose_table()
    world.settle()
    assert (llm.state, list(llm.regions), llm.loads(AP)) == ("HEALTHY", [EU], [])


@pytest.mark.parametrize("since", ["a failure", "a moved source"])
def test_a_placed_endpoint_stays_where_it_is_though_another_region_is_now_cheaper(since):
    world = priced_world()
    llm = start(world, placed_item(model_source="org/model" if since == "a moved source" else None))
    if since == "a failure":
        change(llm, image=BAD)
    world.clusters[EU].price, world.hub_commit = 0.1, "d" * 40
    world.lose_table()
    world.settle()
    assert llm.ready_by_region() == {US: [OLD] * 2}


def test_the_scaled_count_is_that_of_both_revisions():
    world = World()
    world.clusters[US].demand["llm"] = 8
    llm = start(world, item(rollout=waiting_at(50), autoscaling=AUTO))
    change(llm, image=NEW)
    world.clusters[US].demand.clear()
    world.lose_table()
    world.settle()
    assert llm.ready(US) == [OLD] * 4 + [NEW] * 4


@pytest.mark.parametrize("state", ["stopped", "deleted"])
def test_a_refused_item_leaves_the_pods_alone_and_can_still_free_their_gpus(state):
    world, llm = serving(replicas=2)
    world.lose_table()
    change(llm, bogus=1)
    assert llm.ready(US) == llm.loads(US) == [OLD, OLD]
    llm.edit(desired_state=state)
    world.settle()
    assert llm.pods(US) == []


def test_a_row_that_is_merely_missing_keeps_serving_and_raises_an_alarm():
    world, llm = serving(replicas=2)
    llm.lose_row()
    world.settle()
    assert (llm.item, llm.ready(US), world.alarms["missing"]) == (None, [OLD, OLD], ["llm"])


def test_after_a_rollback_a_new_region_gets_the_good_revision():
    world, llm = serving(replicas=2)
    change(llm, image=BAD)
    world.lose_table()
    world.settle()
    llm.edit(target_regions=[US, EU])
    world.settle()
    assert llm.ready_by_region() == {US: [OLD] * 2, EU: [OLD] * 2}


def test_after_a_rollback_a_drain_moves_the_good_revision():
    world = priced_world()
    llm = start(world, placed_item())
    change(llm, image=BAD)
    world.lose_table()
    world.settle()
    world.order_cluster(US, "drain")
    world.settle()
    assert llm.ready_by_region() == {EU: [OLD] * 2}


def test_an_endpoint_keeps_its_path_from_one_that_was_refused_it():
    world = World()
    holder = start(world, item() | {"ingress_path": "/x"}, "second")
    refused = start(world, item() | {"ingress_path": "/x/v1"}, "first")
    world.lose_table()
    world.settle()
    assert (holder.state, refused.failure, refused.objects(US, "HTTPRoute")) == ("HEALTHY", "PATH_TAKEN", [])


def test_a_count_that_was_kept_from_autoscaling_is_adopted():
    world = World()
    world.clusters[US].demand["llm"] = 4
    llm = start(world, item(autoscaling=AUTO))
    change(llm, autoscaling=None)
    world.lose_table()
    world.settle()
    assert llm.ready(US) == llm.loads(US) == [OLD] * 4


@pytest.mark.parametrize("placed", [False, True])
def test_a_move_between_regions_still_empties_the_old_one(placed):
    world = priced_world()
    llm = start(world, placed_item() if placed else item(replicas=2))
    llm.edit(**({"placement": {"allowed_regions": [EU]}} if placed else {"target_regions": [EU]}))
    world.run_until(lambda: llm.pods(EU) if placed else EU in llm.regions)
    world.lose_table()
    world.settle()
    assert (llm.ready_by_region(), llm.objects(US)) == ({EU: [OLD] * 2}, [])


def test_a_table_restored_to_before_a_deletion_starts_nothing():
    world, llm = serving()
    backup = world.state.backup()
    llm.edit(desired_state="deleted")
    world.settle()
    world.restore_table(backup)
    world.settle()
    assert (llm.item, llm.loads(US)) == (None, [OLD])


@pytest.mark.parametrize("restored", [False, True], ids=["lost", "restored"])
@pytest.mark.parametrize("how", ["analysis", "abort", "rollback", "rollback in mid-rollout", "pause"])
def test_a_revision_that_was_rejected_or_paused_stays_so(how, restored):
    world, llm = serving(rollout=None if how == "rollback" else waiting_at(50), replicas=2)
    backup = world.state.backup() if restored else {}
    change(llm, image=BAD if how == "analysis" else NEW)
    if how != "analysis":
        command(llm, how.split()[0])
    state, ready, loads = llm.state, llm.ready(US), llm.loads(US)
    world.restore_table(backup)
    world.settle()
    assert (llm.state, llm.loads(US)) == (state, loads)
    assert llm.phase == "paused" if how == "pause" else llm.ready(US) == ready


def test_an_endpoint_that_both_tables_have_lost_keeps_serving_and_raises_an_alarm():
    world, llm = serving()
    llm.lose_row()
    world.lose_table()
    world.settle()
    assert (llm.ready(US), world.alarms["missing"]) == ([OLD], ["llm"])


def test_what_cannot_be_adopted_for_a_refused_item_is_shown_as_such():
    world, llm = serving()
    change(llm, replicsa=2)
    world.lose_table()
    world.settle()
    assert llm.regions[US]["state"] == "error"
    assert "no record of" in llm.regions[US]["error"]


@pytest.mark.parametrize("restored", [False, True], ids=["lost", "restored"])
def test_a_held_canary_keeps_its_pods_in_every_region(restored):
    world, llm = serving([US, EU, AP])
    llm.set(canary={"image": NEW})
    world.run_until(lambda: llm.rollout)
    backup = world.state.backup() if restored else {}
    world.settle()
    fewest = sample(world, lambda: min(map(len, llm.ready_by_region().values())))
    world.restore_table(backup)
    world.settle()
    assert (llm.phase, min(fewest)) == ("holding", 2)


def test_a_new_image_that_comes_with_a_move_to_another_region_is_still_a_rollout():
    world, llm = serving(rollout=waiting_at(50), replicas=2)
    world.lose_table()
    llm.edit(target_regions=[EU], spec={"image": NEW, "replicas": 2})
    world.settle()
    assert (llm.phase, llm.ready_by_region()) == ("awaiting_approval", {EU: [OLD, NEW]})


def test_a_command_is_not_announced_again_after_the_table_is_lost():
    world, llm = serving(rollout=waiting_at(50), replicas=2)
    change(llm, image=NEW)
    command(llm, "pause")
    world.lose_table()
    world.settle()
    assert (llm.phase, len(llm.events("Rollout Command"))) == ("paused", 1)


@pytest.mark.parametrize("router", [False, True])
def test_a_restored_table_gives_no_path_back_that_another_endpoint_has_now(router):
    world = World(router=router)
    first = start(world, item() | {"ingress_path": "/x"}, "first")
    backup = world.state.backup()
    first.edit(desired_state="deleted")
    world.settle()
    second = start(world, item() | {"ingress_path": "/x/v1"}, "second")
    first.put(item(replicas=2) | {"ingress_path": "/x"})
    world.settle()
    world.restore_table(backup)
    world.run(900)
    assert (first.objects(US), second.ready(US)) == ([], [OLD])
    assert "still routes /x/v1 to endpoint second" in first.status["message"]


def test_a_restore_from_before_an_evacuation_starts_the_region_again():
    world, llm = serving((US, EU))
    backup, seen = world.state.backup(), sample(world, lambda: llm.status["message"])
    world.order_cluster(US, "evacuate")
    world.run(600)
    assert not llm.objects(US)
    world.restore_table(backup)
    world.settle()
    assert (llm.ready(US), [message for message in seen if "keeps undoing" in message]) == ([OLD], [])


@pytest.mark.parametrize(("mode", "ready"), [("repair", [OLD]), ("report", [])])
def test_an_endpoint_whose_objects_were_all_deleted_is_repaired_like_any_drift(mode, ready):
    world = World()
    llm = start(world, item(drift=mode))
    for live in llm.objects(US):
        world.clusters[US].remove(live["kind"], live)
    world.run(130)
    assert (llm.ready(US), llm.state) == (ready, "HEALTHY" if ready else "UNHEALTHY")


def test_a_restored_record_starts_nothing_where_a_new_placement_does_not_allow_it():
    world = priced_world()
    llm = start(world, item())
    backup = world.state.backup()
    llm.edit(desired_state="deleted")
    world.settle()
    world.restore_table(backup)
    world.run(300)
    there = sample(world, lambda: len(llm.pods(US)))
    start(world, placed_item({"allowed_regions": [EU]}))
    assert (any(there), llm.ready(EU)) == (False, [OLD, OLD])
