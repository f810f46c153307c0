"""Placement, where it meets rollouts and failures."""

import pytest

from tests.simulation.stories import (
    AUTO,
    BAD,
    CRASH,
    NEW,
    OLD,
    change,
    item,
    placed_item,
    priced_world,
    sample,
    start,
)
from tests.simulation.world import AP, EU, US, World


def test_a_drain_carries_the_scaled_count():
    world = priced_world()
    world.clusters[US].demand["llm"] = 8
    llm = start(world, placed_item(autoscaling=AUTO))
    ready = sample(world, lambda: sum(map(len, llm.ready_by_region().values())))
    world.order_cluster(US, "drain")
    world.settle()
    assert (llm.ready_by_region(), min(ready)) == ({EU: [OLD] * 8}, 8)


def test_failover_goes_by_the_last_good_revision():
    world = priced_world()
    llm = start(world, placed_item())
    change(llm, gpu_count=4, image=BAD)
    world.set_reachable(US, False)
    world.settle(4000)
    assert llm.ready(EU) == [OLD] * 2


@pytest.mark.parametrize(("image", "ends"), [(BAD, {US: [OLD] * 2}), (NEW, {EU: [NEW] * 2})])
def test_a_region_that_is_outgrown_serves_until_the_new_revision_is_proven(image, ends):
    world = priced_world()
    world.clusters[EU].add_nodes(4, gpus=8)
    llm = start(world, placed_item())
    change(llm, gpu_count=8, image=image)
    assert (llm.ready_by_region(), llm.loads(US)) == (ends, [OLD] * 2)
    assert llm.state == ("HEALTHY" if image == NEW else "DEPLOY_FAILED")


def test_an_endpoint_that_is_created_again_never_goes_back_to_the_deleted_one():
    world = priced_world()
    llm = start(world, placed_item())
    llm.edit(desired_state="deleted")
    world.run(1)
    start(world, placed_item(image=CRASH))
    assert (llm.state, llm.loads(US).count(OLD)) == ("DEPLOY_FAILED", 2)


def test_a_region_that_dies_before_its_wave_is_replaced():
    world = priced_world()
    llm = start(world, placed_item({"regions": 2}))
    llm.edit(desired_state="stopped")
    world.settle()
    llm.put(placed_item({"regions": 2}, image=NEW))
    world.set_reachable(US, False)
    world.settle(9000)
    assert llm.ready_by_region() == {EU: [NEW] * 2, AP: [NEW] * 2}


def test_a_copy_of_an_item_is_placed_for_itself():
    original, world = start(priced_world(), placed_item()), World()
    world.clusters[EU].price = 0.1
    world.run(1)
    copy = start(world, original.item | {"ingress_path": "/copy"})
    assert (list(original.regions), list(copy.ready_by_region())) == ([US], [EU])


def test_a_revision_that_no_hardware_suits_fails_and_restarts_nothing():
    world = priced_world()
    llm = start(world, placed_item())
    llm.edit(placement={"minimum_vram_gb": 900})
    world.settle()
    assert (llm.failure, llm.loads(US)) == ("NO_CAPACITY", [OLD] * 2)
    start(world, placed_item())
    assert (llm.state, llm.loads(US)) == ("HEALTHY", [OLD] * 2)


def test_a_stopped_endpoint_that_starts_with_other_allowed_regions_starts_nothing_in_the_old_one():
    world = priced_world()
    llm = start(world, placed_item({"allowed_regions": [US]}))
    llm.edit(desired_state="stopped")
    world.settle()
    llm.edit(desired_state="running", placement={"allowed_regions": [EU]})
    world.settle()
    assert (llm.ready_by_region(), llm.loads(US)) == ({EU: [OLD] * 2}, [OLD] * 2)


def test_an_endpoint_that_goes_from_named_regions_to_placement_serves_throughout():
    world = priced_world()
    llm = start(world, item([AP], replicas=2))
    world.clusters[US].load_seconds = 120
    ready = sample(world, lambda: sum(map(len, llm.ready_by_region().values())))
    llm.edit(target_regions=None, placement={"regions": 1, "allowed_regions": [US]})
    world.settle()
    assert (list(llm.ready_by_region()), min(ready)) == ([US], 2)


def test_a_table_from_before_a_move_leaves_the_endpoint_where_it_is_now():
    world = priced_world()
    llm = start(world, placed_item(replicas=1))
    backup = world.state.backup()
    world.order_cluster(US, "drain")
    world.settle()
    change(llm, replicas=2)
    loads = llm.loads(US), llm.loads(EU)
    world.restore_table(backup)
    world.settle()
    assert (llm.ready_by_region(), (llm.loads(US), llm.loads(EU))) == ({EU: [OLD, OLD]}, loads)
