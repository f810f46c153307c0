"""Rollouts at sizes and over times that a sandbox cannot afford."""

import math

import pytest

from inferfleet.model.state.endpoint import Endpoint
from tests.unit.installation import AP, EU, US, item
from tests.unit.simulated.world import World

OLD, NEW = "repo/good:1", "repo/good:2"


def serving(replicas, gpus=1000, regions=(US,), **spec):
    world = World(gpus=gpus)
    written = item({"image": OLD, "replicas": replicas} | spec, target_regions=list(regions))
    world.write(written)
    world.settle()
    return world, lambda **changes: world.write(written | {"spec": written["spec"] | changes})


@pytest.mark.parametrize("replicas", [1, 2, 3, 4, 7, 20, 101])
@pytest.mark.parametrize("fraction", [None, 0.3, 1])
def test_a_rollout_keeps_to_its_spare_pods_and_no_pod_carries_more_than_its_share(replicas, fraction):
    world, change = serving(replicas, rolling_update_percentage=fraction)
    cluster, spare = world.clusters[US], math.ceil(replicas * fraction) if fraction else 1

    def check():
        assert len(cluster.pods) <= replicas + spare
        # Weights are whole thousandths.
        assert all(share <= len(pods) / replicas + 0.001 for share, pods in cluster.traffic())

    world.check = check
    change(image=NEW)
    world.settle()
    assert (world.status["state"], cluster.ready()) == ("HEALTHY", [NEW] * replicas)
    assert cluster.loads.count(NEW) == cluster.loads.count(OLD) == replicas


@pytest.mark.parametrize("replicas", [2, 3, 4, 20])
@pytest.mark.parametrize(("image", "ends_on"), [(NEW, NEW), ("repo/bad:1", OLD)])
def test_with_no_spare_gpu_one_replica_at_most_is_out_of_service(replicas, image, ends_on):
    world, change = serving(replicas, gpus=replicas)
    cluster, lowest = world.clusters[US], []
    world.check = lambda: lowest.append(len(cluster.ready()))
    change(image=image)
    world.settle()
    assert (min(lowest), cluster.ready()) == (replicas - 1, [ends_on] * replicas)
    assert cluster.loads.count(image) == (replicas if image == NEW else 1)


def test_a_pod_that_no_node_would_take_frees_nothing():
    world, change = serving(4, gpus=4)
    cluster = world.clusters[US]
    cluster.why_pending = "4 node(s) didn't match Pod's node selector"
    change(image=NEW)
    world.settle(3000)
    assert (world.status["failure"]["code"], cluster.loads) == ("UNSCHEDULABLE", [OLD] * 4)


def test_default_waves_are_one_region_then_two_then_the_rest():
    regions = [US, EU, AP, "us-west-2", "ca-central-1"]
    world = World(clusters={region: {"name": "c"} for region in regions})
    for image in (OLD, NEW):
        world.write(item({"image": image}, target_regions=regions))
        world.settle()
    waves = [event.detail["wave"] for event in world.state.events if event.type == "Rollout Changed"]
    assert list(dict.fromkeys(map(tuple, filter(None, waves)))) == [(US,), (EU, AP), ("us-west-2", "ca-central-1")]


def test_a_region_that_is_dark_for_a_week_pauses_and_never_rolls_back():
    world, change = serving(2, regions=[US, EU])
    world.clusters[EU].up = False
    change(image=NEW)
    world.settle()
    world.round(7 * 86400)
    assert (world.status["rollout"]["phase"], world.item["region_status"][EU]["state"]) == ("paused", "error")
    assert EU in world.status["rollout"]["message"]
    assert world.clusters[US].ready() == [NEW, NEW]
    world.clusters[EU].up = True
    world.settle()
    assert (world.status["state"], world.clusters[EU].ready()) == ("HEALTHY", [NEW, NEW])


def test_an_execution_that_dies_is_replaced_and_the_rollout_goes_on():
    world, change = serving(2)
    change(image=NEW)
    for _ in range(4):
        world.round()
    world.messages.waiting.clear()
    world.messages.due.clear()
    world.settle()
    assert (world.clusters[US].ready(), len(world.messages.started)) == ([NEW, NEW], 2)


def test_only_the_state_machine_takes_steps():
    world, change = serving(2)
    world.run_executions = lambda: None
    change(image=NEW)
    world.settle()
    assert world.clusters[US].loads == [OLD, OLD]


def test_after_a_failure_a_new_region_and_a_restart_use_the_last_good_revision():
    world, change = serving(1)
    change(image="repo/bad:1")
    world.settle()
    for state in ("stopped", "running"):
        world.write(item({"image": "repo/bad:1"}, target_regions=[US, EU], desired_state=state))
        world.settle()
    assert (world.clusters[US].ready(), world.clusters[EU].loads) == ([OLD], [OLD])
    assert world.status["state"] == "DEPLOY_FAILED"


def test_a_fix_rolls_out_though_the_rollback_before_it_cannot_finish():
    world, change = serving(2, regions=[US, EU])
    world.clusters[EU].up = False
    change(image=NEW)
    world.settle()
    world.clusters[US].broken = {OLD}
    world.clusters[EU].up, world.clusters[EU].broken = True, {NEW}
    world.settle()
    assert (world.status["rollout"]["phase"], world.clusters[US].ready()) == ("rolling_back", [NEW, NEW])
    change(image="repo/good:3")
    world.settle()
    assert (world.status["state"], world.clusters[US].ready()) == ("HEALTHY", ["repo/good:3"] * 2)


def test_the_last_20_revisions_are_kept():
    world, change = serving(1)
    for number in range(24):
        change(image=f"repo/good:v{number}")
        world.settle(40)
    history = Endpoint.model_validate_json(world.state.record).history
    assert [entry.image for entry in history] == [f"repo/good:v{number}" for number in range(4, 24)]
    assert world.state.revisions.keys() == {entry.revision for entry in history}


@pytest.mark.parametrize("image", [OLD, NEW])
def test_with_an_empty_state_table_what_serves_is_adopted(image):
    world, change = serving(2, regions=[US, EU])
    world.state.restore(World().state.backup())
    world.check = lambda: [pytest.fail("a pod was lost") for r in (US, EU) if len(world.clusters[r].ready()) < 2]
    change(image=image)
    world.settle()
    assert world.status["state"] == "HEALTHY"
    assert world.clusters[EU].loads == [OLD, OLD] + [NEW, NEW] * (image == NEW)


def test_a_state_table_restored_to_before_a_rollout_takes_nothing_back():
    world, change = serving(2)
    backup = world.state.backup()
    change(image=NEW)
    world.settle()
    world.state.restore(backup)
    world.settle()
    assert (world.status["state"], world.clusters[US].loads) == ("HEALTHY", [OLD, OLD, NEW, NEW])


def test_with_an_empty_state_table_a_placed_endpoint_stays_where_it_is():
    world = World()
    world.clusters[AP].up = False
    world.round()
    world.write(item({"gpu_count": 0}, target_regions=[], placement={"regions": 1}))
    world.settle()
    world.clusters[AP].up = True
    world.state.restore(World().state.backup())
    world.settle()
    assert (world.status["state"], list(world.item["region_status"]), world.clusters[AP].loads) == ("HEALTHY", [EU], [])


@pytest.mark.parametrize("first", [OLD, "repo/refused:1"])
def test_a_workload_that_the_cluster_refuses_blocks_no_later_revision(first):
    world, change = serving(2, image=first)
    change(image="repo/refused:2")
    world.settle(3000)
    assert world.status["state"] == "DEPLOY_FAILED"
    change(image=NEW)
    world.settle(3000)
    assert (world.status["state"], world.clusters[US].ready()) == ("HEALTHY", [NEW] * 2)


@pytest.mark.parametrize("state", ["stopped", "deleted"])
def test_with_an_empty_state_table_a_refused_item_can_still_free_its_gpus(state):
    world, change = serving(2)
    world.state.restore(World().state.backup())
    change(bogus=1)
    world.settle()
    world.write(world.item | {"desired_state": state})
    world.settle()
    assert world.clusters[US].pods == []


def test_a_row_that_is_merely_missing_keeps_serving():
    world, _ = serving(2)
    world.items.row = None
    world.settle()
    assert (world.item, world.clusters[US].ready()) == (None, [OLD, OLD])
