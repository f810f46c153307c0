"""Stories of the router's table, its keys, and turning it on and off."""

import pytest

from tests.simulation.stories import AT_ONCE, GARBLED, NEW, OLD, SLEEPY, change, item, sample, start
from tests.simulation.world import AP, DRAIN_SECONDS, EU, SETTINGS, US, World

ALL = (US, EU, AP)


def routed(regions=(US,), rollout=None, **spec):
    world = World(router=True)
    return world, start(world, item(regions, rollout, **spec))


def test_a_step_waits_until_every_router_pod_has_the_weights_and_says_so():
    world, llm = routed(rollout=AT_ONCE)
    world.clusters[US].routers.lag()
    llm.set(image=NEW)
    world.run(3 * 3600)
    assert (llm.phase, llm.ready(US), llm.share(US, OLD)) == ("progressing", [OLD, NEW], 100)
    assert "not every router pod has the new weights" in llm.rollout["message"]
    world.clusters[US].heal()
    world.settle()
    assert (llm.state, llm.ready(US)) == ("HEALTHY", [NEW])


def test_an_endpoint_whose_router_is_down_is_not_called_healthy():
    world, llm = routed()
    world.clusters[US].routers.down = True
    world.settle()
    assert (llm.state, "no router pod is ready" in llm.regions[US]["error"]) == ("UNHEALTHY", True)


@pytest.mark.parametrize("first", ["control", "clusters"])
def test_turning_it_on_and_off_in_either_order_keeps_a_way_in_and_every_pod(first):
    world = World()
    llm = start(world, item(ALL, replicas=2))

    def ways_in(region):
        routers = world.clusters[region].routers
        return bool(llm.objects(region, "HTTPRoute")), routers.up and all("llm" in one for one in routers.tables())

    seen = sample(world, lambda: [ways_in(region) for region in (US, EU)])
    for on in (True, False):
        for stacks in ([first], ["control", "clusters"]):
            world.set_router(on, stacks)
            world.settle()
        assert (llm.state, seen[-1]) == ("HEALTHY", [(not on, on)] * 2)
        assert llm.regions[AP]["endpoint_url"].startswith("http://router." if on else "http://llm.")
    assert all(any(ways) for regions in seen for ways in regions)
    assert [llm.loads(region) for region in ALL] == [[OLD, OLD]] * 3
    assert not any(named for (_, namespace), named in world.clusters[US].objects.items() if "test" in namespace)


def test_a_router_that_is_down_can_be_turned_off():
    world, llm = routed()
    world.clusters[US].routers.down = True
    world.set_router(False)
    world.settle()
    assert (llm.state, world.clusters[US].routers.deployment) == ("HEALTHY", None)


def test_endpoints_that_a_load_balancer_has_no_room_for_stay_on_the_router():
    gateway = SETTINGS["clusters"][EU]["gateways"][0] | {"target_groups": 2}
    world = World(router=True, clusters={EU: {"name": "eu", "gateways": [gateway]}})
    endpoints = [start(world, item([EU]), name) for name in ("one", "two")]
    assert [one.state for one in endpoints] == ["HEALTHY", "HEALTHY"]
    world.set_router(False)
    world.settle()
    (stayed,) = world.clusters[EU].routers.routes()
    assert (world.endpoint(stayed).failure, world.clusters[EU].routers.up) == ("GATEWAY_FULL", True)


def test_a_lost_or_restored_table_locks_nobody_out_and_lets_nobody_back_in():
    world, _ = routed()

    def working():
        return {key["name"] for key in world.clusters[EU].routers.entries("key") if not key["revoked"]}

    world.product.create_key("early", "a")
    backup = world.state.backup()
    world.product.revoke_key("early")
    world.product.create_key("late", "b")
    world.settle()
    world.restore_table(backup)
    world.settle()
    assert (working(), world.product.keys()) == ({"late"}, {"early": "unknown", "late": "unknown"})
    world.lose_table()
    world.settle()
    assert (working(), world.product.create_key("late", "c")) == ({"late"}, False)
    assert world.product.revoke_key("late")
    world.settle()
    assert (working(), world.product.keys()) == (set(), {"late": "revoked"})


def test_a_model_name_has_one_owner_and_the_old_one_lasts_until_its_revision_has_gone():
    world, llm = routed(rollout={"steps": [{"weight": 50, "approve": True}], "bake_seconds": 0}, model_name="old")
    change(llm, model_name="new")
    other = start(world, item(model_name="old"), "other")
    assert (other.failure, world.clusters[US].routers.routes()["llm"]["models"]) == ("MODEL_NAME_TAKEN", ["new", "old"])
    llm.command("approve")
    world.settle()
    assert (other.state, world.clusters[US].routers.routes()["llm"]["models"]) == ("HEALTHY", ["new"])


def test_it_sleeps_wakes_and_is_kept_up_when_the_router_goes():
    world = World(router=True)
    world.clusters[US].demand["llm"] = 0
    llm = start(world, item(autoscaling=SLEEPY | {"metrics": [{"type": "ongoing_requests"}]}))
    world.settle()
    assert (llm.state, llm.ready(US)) == ("HEALTHY", [])
    world.clusters[US].routers.called.add("llm")
    world.run(3600)
    assert (llm.ready(US), len(llm.loads(US))) == ([OLD], 2)
    world.clusters[US].routers.called.clear()
    world.run(900)
    assert llm.ready(US) == []
    world.set_router(False)
    world.settle()
    assert (llm.failure, llm.ready(US)) == ("INVALID_CONFIG", [OLD])


@pytest.mark.parametrize(("image", "failure"), [(GARBLED, "CHECK_FAILED"), (NEW, None)])
def test_a_revision_written_while_it_sleeps_is_compared_with_the_one_that_slept(image, failure):
    world = World(router=True)
    world.clusters[US].demand["llm"] = 0
    llm = start(world, item(autoscaling=SLEEPY | {"metrics": [{"type": "ongoing_requests"}]}))
    world.settle()
    llm.set(image=image)
    world.settle()
    assert (llm.failure, llm.ready(US)) == (failure, [])
    world.clusters[US].routers.called.add("llm")
    world.run(600)
    assert llm.ready(US) == [OLD if failure else NEW]


def test_a_schedule_raises_the_minimum_in_its_time_zone():
    world = World()
    world.clusters[US].demand["llm"] = 0
    # The world starts at 08:00 UTC, which is 17:00 in Tokyo.
    schedule = {"start": "0 18 * * *", "end": "0 19 * * *", "timezone": "Asia/Tokyo", "min_replicas": 3}
    llm, counts = world.endpoint(), []
    llm.put(item(autoscaling={"schedules": [schedule], "metrics": [{"type": "ongoing_requests"}]}))
    for _ in range(3):
        world.run(3000)
        counts.append((len(llm.ready(US)), "schedule" in (llm.regions[US].get("scaling") or "")))
    assert counts == [(1, False), (3, True), (1, False)]


def test_a_rollout_drains_also_while_a_cluster_without_a_gateway_is_handed_over():
    world = World()
    llm = start(world, item([AP], AT_ONCE))
    cluster, old = world.clusters[AP], llm.status["revision"]
    cluster.load_seconds = cluster.stop_seconds = cluster.jobs.seconds = 0
    seen = sample(world, lambda: (world.now, cluster.shares("llm").get(old), OLD in llm.ready(AP)))
    world.set_router(True, ["clusters"])
    world.settle()
    world.set_router(True)
    change(llm, image=NEW)
    routed_until, served_until = (max(one[0] for one in seen if one[column]) for column in (1, 2))
    assert (llm.ready(AP), served_until - routed_until >= DRAIN_SECONDS) == ([NEW], True)


def test_a_restored_table_starts_nothing_in_a_region_that_a_refused_item_has_left():
    world = World()
    llm = start(world, item([US, EU]))
    backup = world.state.backup()
    llm.edit(target_regions=[US])
    world.run(900)
    llm.edit(namespace="not-allowed")
    world.set_router(True)
    world.settle()
    world.restore_table(backup)
    world.settle()
    assert (llm.ready(US), llm.loads(EU)) == ([OLD], [OLD])
