"""`capacity_type: mixed`, where it meets placement and rollouts."""

from tests.simulation.stories import MIXED, NEW, OLD, placed_item, priced_world, sample, serving, start
from tests.simulation.world import US


def test_the_on_demand_base_is_priced():
    llm = start(priced_world(spot=4), placed_item(**MIXED, on_demand_base=3))
    assert llm.status["placement"][0]["cost_per_hour"] == 3.25


def test_covered_spot_pods_are_no_reason_to_leave_or_to_free_a_replica():
    world = priced_world(spot=4)
    cluster, llm = world.clusters[US], world.endpoint()
    cluster.load_seconds = 700
    llm.put(placed_item(**MIXED))
    world.run(20 * 60)
    cluster.remove_nodes([node for node in cluster.nodes if node.capacity_type == "spot"])
    world.run(30 * 60)
    assert llm.ready_by_region() == {US: [OLD] * 4}
    ready = sample(world, lambda: len(llm.ready(US)))
    llm.set(image=NEW)
    world.run(120 * 60)
    assert (llm.ready_by_region(), min(ready)) == ({US: [NEW] * 4}, 4)


def test_a_mixed_rollout_completes_when_on_demand_is_full():
    world = priced_world(gpus=1, spot=8)
    llm = start(world, placed_item(**MIXED))
    llm.set(image=NEW)
    world.run(75 * 60)
    assert llm.ready_by_region() == {US: [NEW] * 4}


def test_a_good_image_replaces_a_mixed_revision_whose_on_demand_pod_is_in_a_crash_loop():
    world, llm = serving(spot=4, replicas=2, capacity_type="mixed")
    world.clusters[US].crash(next(pod for pod in llm.pods(US) if pod.node.capacity_type == "on-demand"))
    world.run(300)
    llm.set(image=NEW)
    world.settle(3000)
    assert (llm.state, llm.ready(US)) == ("HEALTHY", [NEW] * 2)
