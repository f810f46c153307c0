"""Several clusters in a region, and evacuations."""

import pytest

from tests.simulation.stories import (
    AT_ONCE,
    AUTO,
    CRASH,
    NEW,
    OLD,
    change,
    command,
    item,
    placed_item,
    sample,
    start,
    waiting_at,
)
from tests.simulation.world import AP, EU, GREEN, US, World

FAST = AUTO | {"look_back_seconds": 0, "upscale_delay_seconds": 0, "downscale_delay_seconds": 60, "max_replicas": 3}


def fleet(sibling=True, **options):
    """US is the cheaper of its region's clusters."""
    world = World(sibling=sibling, router=True, **options)
    for price, cluster in enumerate(world.clusters.values(), 1):
        cluster.price = price
    world.run(1)
    return world


def counts(endpoint):
    return {cluster: len(images) for cluster, images in endpoint.ready_by_region().items()}


def order(world, cluster, what):
    world.order_cluster(cluster, what)
    world.settle()


def total_ready(endpoint):
    return sample(endpoint.world, lambda: sum(len(endpoint.ready(id)) for id in endpoint.world.clusters))


def test_an_endpoint_runs_in_one_cluster_of_a_region_and_stays_there():
    world = fleet()
    endpoint = start(world, item([US], replicas=2))
    assert (counts(endpoint), endpoint.regions[US]["cluster"]) == ({US: 2}, US)
    world.clusters[GREEN].price = 0.01
    order(world, US, "drain")
    change(endpoint, image=NEW, replicas=3)
    assert endpoint.ready_by_region() == {US: [NEW] * 3}
    assert f"the cluster {US} is draining" in endpoint.status["message"]
    assert start(world, item([US]), "other").regions[US]["cluster"] == GREEN


def test_endpoints_that_arrive_together_fill_both_clusters():
    world = fleet(gpus=4)
    endpoints = [world.endpoint(f"llm-{number}") for number in range(4)]
    for endpoint in endpoints:
        endpoint.put(item([US], replicas=2))
    world.settle()
    assert sorted(one.regions[US]["cluster"] for one in endpoints) == [US, US, GREEN, GREEN]
    assert {one.state for one in endpoints} == {"HEALTHY"}


def test_the_cluster_is_one_that_has_the_hardware_and_the_claim():
    world = World(sibling=True)
    world.clusters[GREEN].add_nodes(1, gpus=8)
    world.clusters[GREEN].price = 0.01
    world.run(1)
    assert start(world, item([US], gpu_count=8), "large").regions[US]["cluster"] == GREEN
    assert start(world, item([US], model_path="a"), "mounted").regions[US]["cluster"] == US


@pytest.mark.parametrize("written", [item([US], replicas=3), placed_item(replicas=3)])
def test_an_evacuation_moves_to_the_sibling_new_before_old_and_edits_no_item(written):
    world = fleet()
    endpoint = start(world, written)
    plan, ready, request = world.product.plan_order(US, "evacuate"), total_ready(endpoint), endpoint.item["request_id"]
    assert (plan["llm"]["stage"], plan["llm"]["to"], counts(endpoint)) == ("moving", {GREEN: 3}, {US: 3})
    world.order_cluster(US, "evacuate")
    status = endpoint.regions[US]
    assert (status["state"], status["cluster"], status["moving_to"]) == ("updating", US, GREEN)
    world.settle()
    assert (counts(endpoint), min(ready), endpoint.objects(US)) == ({GREEN: 3}, 3, [])
    assert (endpoint.state, endpoint.item["request_id"]) == ("HEALTHY", request)
    assert endpoint.regions[US]["endpoint_url"].startswith("https://green.")
    assert world.product.move(US, "llm")["stage"] == "moved"
    order(world, US, "uncordon")
    assert counts(endpoint) == {GREEN: 3}


def test_uncordon_calls_off_a_move_that_is_under_way():
    world = fleet()
    endpoint, world.clusters[GREEN].load_seconds = start(world, item([US], replicas=2)), 100
    world.order_cluster(US, "evacuate")
    world.run(30)
    assert endpoint.pods(GREEN)
    order(world, US, "uncordon")
    assert (counts(endpoint), endpoint.loads(US)) == ({US: 2}, [OLD] * 2)


def test_with_no_sibling_the_other_regions_grow_first_and_uncordon_undoes_it():
    world = fleet(sibling=False)
    endpoint = start(world, item([US, EU, AP], replicas=3))
    ready = total_ready(endpoint)
    assert world.product.plan_order(US, "evacuate")["llm"]["to"] == {EU: 2, AP: 1}
    order(world, US, "evacuate")
    assert (counts(endpoint), endpoint.state) == ({EU: 5, AP: 4}, "HEALTHY")
    assert (endpoint.regions[US]["state"], endpoint.regions[EU]["replicas_desired"]) == ("stopped", 5)
    assert world.clusters[US].routers.entries("listing")[0]["clusters"] == [AP, EU]
    order(world, EU, "evacuate")
    assert counts(endpoint) == {AP: 9}
    order(world, AP, "evacuate")
    assert counts(endpoint) == {AP: 9}
    for cluster in (US, EU, AP):
        order(world, cluster, "uncordon")
    assert (counts(endpoint), min(ready)) == ({US: 3, EU: 3, AP: 3}, 9)


@pytest.mark.parametrize(("sibling", "after"), [(True, {GREEN: 3, EU: 3}), (False, {EU: 6})])
def test_an_autoscaled_count_is_kept_until_the_load_has_followed(sibling, after):
    world = fleet(sibling)
    for cluster in world.clusters.values():
        cluster.demand, cluster.load_seconds = {"llm": 3 if cluster.id != GREEN else 0}, 100
    endpoint = start(world, item([US, EU], autoscaling=FAST))
    assert counts(endpoint) == {US: 3, EU: 3}
    ready = total_ready(endpoint)
    world.order_cluster(US, "evacuate")
    world.run_until(lambda: not endpoint.ready(US))
    assert ({id: count for id, count in counts(endpoint).items() if count}, min(ready)) == (after, 6)
    world.settle()
    assert counts(endpoint) == ({GREEN: 1, EU: 3} if sibling else {EU: 3})


@pytest.mark.parametrize(
    ("written", "why"),
    [
        (item([US]), "it has no other region"),
        (item([US, EU], routing={"forward": False}), "spec.routing keeps its requests"),
        (item([US, EU], replicas=8), f"{EU}: no room for 8 x 1 GPUs"),
    ],
)
def test_what_cannot_move_serves_on_and_says_why(written, why):
    world = fleet(sibling=False)
    endpoint = start(world, written)
    before, plan = counts(endpoint), world.product.plan_order(US, "evacuate")["llm"]
    order(world, US, "evacuate")
    assert (plan["stage"], counts(endpoint), endpoint.state) == ("stays", before, "HEALTHY")
    assert why in plan["note"]
    assert why in endpoint.status["message"]


def test_the_plan_gives_each_endpoint_the_room_that_the_others_leave():
    world = fleet(gpus=4)
    world.clusters[US].add_nodes(2)
    world.settle()
    for name in "abc":
        start(world, item([US], replicas=2), name)
    planned = [move["stage"] for move in world.product.plan_order(US, "evacuate").values()]
    order(world, US, "evacuate")
    assert planned == ["moving", "moving", "stays"]
    assert [counts(world.endpoint(name)) for name in "abc"] == [{GREEN: 2}, {GREEN: 2}, {US: 2}]


def test_a_move_whose_new_pods_fail_is_blocked_and_the_old_ones_serve():
    world = fleet()
    endpoint, world.clusters[GREEN].broken = start(world, item([US])), {OLD}
    order(world, US, "evacuate")
    move = world.product.move(US, "llm")
    assert (move["stage"], move["note"].partition(":")[0], endpoint.ready(US)) == ("blocked", GREEN, [OLD])


@pytest.mark.parametrize("sibling", [True, False])
def test_a_dark_cluster_is_evacuated_holds_up_no_rollout_and_is_emptied_when_it_returns(sibling):
    world = fleet(sibling)
    endpoint = start(world, item([US, EU]))
    world.set_reachable(US, False)
    order(world, US, "evacuate")
    change(endpoint, image=NEW)
    assert (endpoint.state, endpoint.phase, endpoint.ready(US)) == ("HEALTHY", "completed", [OLD])
    world.set_reachable(US, True)
    world.settle()
    assert endpoint.ready_by_region() == ({GREEN: [NEW], EU: [NEW]} if sibling else {EU: [NEW] * 2})


def test_a_move_in_mid_rollout_takes_the_revision_that_serves_there():
    world = fleet()
    endpoint = start(world, item([US, EU], waiting_at(50)))
    change(endpoint, image=NEW)
    order(world, US, "evacuate")
    assert (endpoint.loads(GREEN)[0], endpoint.phase) == (OLD, "awaiting_approval")
    order(world, US, "uncordon")
    while endpoint.ready(GREEN) != [NEW]:
        command(endpoint, "approve")
    loaded = len(endpoint.loads(US))
    order(world, GREEN, "evacuate")
    assert endpoint.loads(US)[loaded:] == [NEW]


@pytest.mark.parametrize("restored", [False, True])
def test_a_lost_table_moves_nothing_back_to_the_sibling(restored):
    world = fleet()
    endpoint, backup = start(world, item([US])), world.state.backup()
    order(world, US, "evacuate")
    world.restore_table(backup if restored else {})
    world.settle()
    assert (endpoint.state, endpoint.loads(US), endpoint.loads(GREEN)) == ("HEALTHY", [OLD], [OLD])
    assert counts(endpoint) == {GREEN: 1}


def test_a_lost_table_ends_an_evacuation_new_before_old():
    world = fleet(sibling=False)
    endpoint = start(world, item([US, EU], replicas=2))
    order(world, US, "evacuate")
    ready = total_ready(endpoint)
    world.lose_table()
    world.settle()
    assert (counts(endpoint), min(ready)) == ({US: 2, EU: 2}, 4)


def test_a_drain_lists_what_stays():
    world = fleet(sibling=False)
    start(world, item([US]), "named")
    start(world, placed_item(), "placed")
    plan = world.product.plan_order(US, "drain")
    assert (plan["named"]["note"], plan["placed"]["to"]) == ("it has target_regions", {EU: 2})


def test_a_confined_endpoint_is_forwarded_only_within_its_region():
    world = fleet()
    start(world, item([US], routing={"forward": False}))
    listed = {id: cluster.routers.entries("listing")[0]["clusters"] for id, cluster in world.clusters.items()}
    assert listed == {US: [US], GREEN: [US], EU: [], AP: []}


@pytest.mark.parametrize("moved_on", [False, True])
def test_after_a_restore_an_emptied_region_comes_back_with_the_revision_of_today(moved_on):
    world = fleet(sibling=False)
    endpoint, backup = start(world, item([US, EU], AT_ONCE)), world.state.backup()
    order(world, US, "evacuate")
    change(endpoint, image=NEW)
    if moved_on:
        change(endpoint, image=CRASH)
    world.restore_table(backup)
    world.settle()
    assert (endpoint.ready_by_region(), endpoint.loads(US)) == ({US: [NEW], EU: [NEW]}, [OLD, NEW])
