"""`spec.restart`, which `inferfleet restart` writes."""

import pytest

from tests.simulation.stories import AT_ONCE, NEW, OLD, change, command, sample, serving, waiting_at
from tests.simulation.world import AP, EU, US


def loads(endpoint):
    return [len(endpoint.loads(region)) for region in (US, EU)]


def test_a_restart_is_a_rollout_with_its_approvals_and_its_spare_replica():
    world, endpoint = serving([US, EU], waiting_at(50), replicas=2)
    ready = sample(world, lambda: len(endpoint.ready(US)))
    change(endpoint, restart="now")
    assert (endpoint.phase, loads(endpoint)) == ("awaiting_approval", [3, 2])
    command(endpoint, "approve")
    command(endpoint, "approve")
    assert (endpoint.state, loads(endpoint), min(ready), max(ready)) == ("HEALTHY", [4, 4], 2, 3)


def test_a_restart_of_one_region_leaves_the_others_alone_and_taking_it_away_restarts_nothing():
    world, endpoint = serving([US, EU], AT_ONCE)
    preview = world.product.plan(endpoint.item | {"spec": endpoint.item["spec"] | {"restart": {EU: "1"}}})
    assert [preview.regions[region].restarts_pods for region in (US, EU)] == [False, True]
    for restart, expected in (({EU: "1"}, [1, 2]), ({EU: "1", US: "1"}, [2, 2]), (None, [2, 2]), ({EU: "2"}, [2, 3])):
        change(endpoint, restart=restart)
        assert (endpoint.state, loads(endpoint)) == ("HEALTHY", expected)
    change(endpoint, user_config={"a": 1})
    configs = [one["data"] for region in (US, EU) for one in endpoint.objects(region, "ConfigMap")]
    assert configs == [{"user_config.json": '{"a": 1}'}] * 2


@pytest.mark.parametrize("restart", [{EU: "1"}, None])
def test_a_lost_table_restarts_nothing_again(restart):
    world, endpoint = serving([US, EU], AT_ONCE)
    change(endpoint, restart={EU: "1"})
    change(endpoint, restart=restart)
    world.lose_table()
    world.settle()
    assert (endpoint.state, loads(endpoint)) == ("HEALTHY", [1, 2])


def test_pods_that_cannot_start_again_are_rolled_back():
    world, endpoint = serving([US, EU], AT_ONCE)
    pods, world.clusters[EU].broken = endpoint.pods(EU), {OLD}
    change(endpoint, restart={EU: "1"})
    assert (endpoint.phase, endpoint.pods(EU)) == ("rolled_back", pods)


def test_a_rollback_goes_past_restarts():
    _, endpoint = serving([US, EU], AT_ONCE)
    change(endpoint, image=NEW)
    change(endpoint, restart="1")
    command(endpoint, "rollback")
    assert endpoint.ready_by_region() == {US: [OLD], EU: [OLD]}


def test_a_region_with_no_cluster_is_refused_and_one_without_the_endpoint_changes_nothing():
    _, endpoint = serving([US, EU], AT_ONCE)
    change(endpoint, restart={"sa-east-1": "1"})
    assert "spec.restart.sa-east-1: there is no cluster" in endpoint.status["message"]
    change(endpoint, restart={AP: "1"})
    assert (endpoint.state, loads(endpoint)) == ("HEALTHY", [1, 1])
