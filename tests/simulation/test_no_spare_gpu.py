"""Rollouts in a cluster that has no room for one more pod."""

import pytest

from tests.simulation.stories import BAD, NEW, OLD, change, item, sample, serving, start, waiting_at
from tests.simulation.world import US, World


@pytest.mark.parametrize("replicas", [2, 3, 4, 20])
@pytest.mark.parametrize(("image", "ends_on"), [(NEW, NEW), (BAD, OLD)])
def test_one_replica_at_most_is_out_of_service(replicas, image, ends_on):
    world, llm = serving(replicas=replicas, gpus=replicas)
    ready = sample(world, lambda: len(llm.ready(US)))
    change(llm, image=image)
    assert (min(ready), llm.ready(US)) == (replicas - 1, [ends_on] * replicas)
    assert llm.loads(US).count(image) == (replicas if image == NEW else 1)


def test_a_pod_that_no_node_would_take_frees_nothing():
    world, llm = serving(replicas=4, gpus=4)
    llm.set(image=NEW, node_selector={"rack": "none"})
    world.settle(3000)
    assert (llm.failure, llm.loads(US)) == ("UNSCHEDULABLE", [OLD] * 4)


@pytest.mark.parametrize("spec", [{"canary": {"image": NEW}}, {"image": NEW}])
def test_scaling_down_gives_back_the_replica_that_was_freed(spec):
    world, llm = serving(rollout=waiting_at(10), replicas=3, gpus=3)
    change(llm, **spec)
    unserved = sample(world, lambda: sum(share for share, ready in llm.traffic(US) if not ready))
    change(llm, replicas=1)
    assert (llm.ready(US), max(unserved)) == ([OLD, NEW], 0)


@pytest.mark.parametrize(("gpus", "ends"), [(4, [NEW] * 4), (1, [OLD])])
def test_a_rollout_where_more_replicas_are_wanted_than_there_is_room_for(gpus, ends):
    world, llm = serving(replicas=6, gpus=gpus)
    ready = sample(world, lambda: len(llm.ready(US)))
    llm.set(image=NEW)
    world.settle(3000)
    assert (llm.ready(US), min(ready), llm.regions[US]["replicas_desired"]) == (ends, max(gpus - 1, 1), 6)


def test_allow_downtime_frees_an_old_pod_that_holds_a_port_which_the_new_one_needs():
    world = World(gpus=2, node_gpus=2)
    world.clusters[US].host_port = True
    llm = start(world, item(rollout={"allow_downtime": True}))
    llm.set(image=NEW)
    world.settle(3000)
    assert (llm.state, llm.ready(US)) == ("HEALTHY", [NEW])
