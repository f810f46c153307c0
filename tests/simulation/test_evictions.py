"""Voluntary evictions: node drains and Karpenter's consolidation."""

from tests.simulation.stories import NEW, OLD, change, sample, serving, waiting_at
from tests.simulation.world import US


def drain_its_nodes(endpoint):
    nodes = [pod.node for pod in endpoint.pods(US)]
    for node in nodes:
        endpoint.world.clusters[US].drain(node)
    return lambda: not any(pod.node in nodes for pod in endpoint.pods(US))


def test_a_drain_takes_one_replica_at_a_time():
    world, llm = serving(replicas=3)
    ready = sample(world, lambda: len(llm.ready(US)))
    world.run_until(drain_its_nodes(llm))
    assert min(ready) >= 2


def test_a_drain_in_the_middle_of_a_rollout_leaves_one_of_two_pods_serving():
    world, llm = serving(rollout=waiting_at(50), replicas=2)
    change(llm, image=NEW)
    ready = sample(world, lambda: len(llm.ready(US)))
    world.run_until(drain_its_nodes(llm))
    assert min(ready) >= 1
    assert len(llm.objects(US, "PodDisruptionBudget")) == 1


def test_a_lone_replica_is_evicted_only_once_a_second_one_serves():
    world, llm = serving()
    ready = sample(world, lambda: len(llm.ready(US)))
    world.run_until(drain_its_nodes(llm))
    world.settle()
    assert (min(ready), llm.state, [pod.image for pod in llm.pods(US)]) == (1, "HEALTHY", [OLD])


def test_a_lone_replica_that_is_loading_is_not_evicted_at_once_and_the_drain_still_ends():
    world, llm = serving()
    world.clusters[US].load_seconds = 600
    world.clusters[US].kill(*llm.pods(US))
    world.run(160)
    drained = drain_its_nodes(llm)
    assert not world.run(120, drained)
    world.run_until(drained)


def test_a_lone_replica_with_nowhere_to_go_holds_a_drain_off_for_a_bounded_time():
    world, llm = serving(rollout={"surge_wait_seconds": 120}, gpus=1, startup_timeout_seconds=300)
    drained = drain_its_nodes(llm)
    assert not world.run(120, drained)
    # A sweep notices the cordon, and another one notices that the time is up.
    assert world.run(300 + 2 * 150 + 60, drained)


def test_the_ready_pods_of_a_broken_group_do_not_stand_in_for_the_last_whole_one():
    world, llm = serving(gpus=4, replicas=2, gang={"size": 2}, startup_timeout_seconds=300)
    broken, *_, whole = llm.pods(US)
    world.clusters[US].sicken(broken)
    world.run(3600)
    world.clusters[US].drain(whole.node)
    assert not world.run(120, lambda: not llm.ready(US))
    world.run_until(lambda: whole not in llm.pods(US))
