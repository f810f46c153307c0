"""Placement and spot where they meet rollouts, failures and lost records."""

import pytest

from inferfleet.model.names import CAPACITY
from inferfleet.model.state.cluster import DRAINING, ORDERS
from inferfleet.model.state.endpoint import Reservations
from inferfleet.model.state.inventory import Inventory, Machine, Offer, Pool, Stock
from tests.unit.installation import AP, EU, US, item
from tests.unit.simulated.test_pins import answer, manifest
from tests.unit.simulated.world import World

OLD, NEW, BAD = "repo/good:1", "repo/good:2", "repo/bad:1"
MIXED = {"replicas": 4, "capacity_type": "mixed"}


def pool(price, gpus=1):
    card = {"accelerator": "nvidia", "gpu_name": "a10g", "gpu_mib": 24576, "compute_capability": 8.6}
    machine = Machine(**card, gpus=gpus, architecture="amd64", cpus=64, ram_mib=500_000)
    offers = {"on-demand": Offer(price=price, pools=["gpu"]), "spot": Offer(price=price / 4, pools=["gpu"])}
    return Inventory(types={f"g.{gpus}": Stock(machine=machine, offers=offers)}, pools={"gpu": Pool()}, pending={})


@pytest.fixture
def world():
    world = World()
    world.state.inventories = {US: pool(1), EU: pool(2), AP: pool(3)}
    world.round()
    return world


def write(world, regions=1, state="running", **spec):
    spec = {"image": OLD, "replicas": 2} | spec
    world.write(item(spec, target_regions=[], placement={"regions": regions}, desired_state=state))


def settled(world, *arguments, **options):
    write(world, *arguments, **options)
    world.settle()


def ready(world):
    return {region: cluster.ready() for region, cluster in world.clusters.items() if cluster.pods}


def pass_minutes(world, minutes):
    for _ in range(2 * minutes):
        world.round(30)


def test_a_drain_carries_the_scaled_count(world):
    world.clusters[US].demand = 8
    settled(world, replicas="auto")
    fewest = []
    world.check = lambda: fewest.append(sum(map(len, ready(world).values())))
    world.state.ledgers[ORDERS] = Reservations(holders={US: DRAINING})
    world.settle()
    assert (ready(world), min(fewest)) == ({EU: [OLD] * 8}, 8)


def test_failover_goes_by_the_last_good_revision(world):
    settled(world)
    settled(world, gpu_count=4, image=BAD)
    world.clusters[US].up = False
    world.settle(4000)
    assert ready(world)[EU] == [OLD] * 2


@pytest.mark.parametrize(("image", "ends"), [(BAD, {US: [OLD] * 2}), (NEW, {EU: [NEW] * 2})])
def test_a_region_that_is_outgrown_serves_until_the_new_revision_is_proven(world, image, ends):
    world.state.inventories[EU] = pool(98, gpus=8)
    settled(world)
    settled(world, gpu_count=8, image=image)
    assert (ready(world), world.clusters[US].loads) == (ends, [OLD] * 2)
    assert world.status["state"] == ("HEALTHY" if image == NEW else "DEPLOY_FAILED")


def test_an_endpoint_that_is_created_again_never_goes_back_to_the_deleted_one(world):
    settled(world)
    write(world, state="deleted")
    world.round()
    settled(world, image="repo/crash:1")
    assert (world.status["state"], world.clusters[US].loads.count(OLD)) == ("DEPLOY_FAILED", 2)


def test_a_region_that_dies_before_its_wave_is_replaced(world):
    settled(world, 2)
    settled(world, 2, "stopped")
    write(world, 2, image=NEW)
    world.clusters[US].up = False
    world.settle(9000)
    assert ready(world) == {EU: [NEW] * 2, AP: [NEW] * 2}


@pytest.mark.parametrize("since", ["a failure", "a moved source"])
def test_with_an_empty_state_table_it_stays_where_it_is(world, since):
    if since == "a failure":
        settled(world)
        settled(world, image=BAD)
    else:
        write(world, model_source="org/model")
        answer(world, manifest=manifest().dumps())
    world.state.inventories[EU] = pool(0.1)
    world.state.restore(World().state.backup())
    if since == "a moved source":
        answer(world, manifest=manifest("d" * 40).dumps())
    world.settle()
    assert ready(world) == {US: [OLD] * 2}


def test_a_copy_of_an_item_is_placed_for_itself(world):
    settled(world)
    copy = World()
    copy.state.inventories = world.state.inventories | {EU: pool(0.1)}
    copy.round()
    copy.write(world.item | {"ingress_path": "/copy"})
    copy.settle()
    assert list(ready(copy)) == [EU]


def test_the_on_demand_base_is_priced(world):
    settled(world, **MIXED, on_demand_base=3)
    assert float(world.status["placement"][0]["cost_per_hour"]) == 3.25


def test_covered_spot_pods_are_no_reason_to_leave_or_to_free_a_replica(world):
    cluster, fewest = world.clusters[US], []
    cluster.load_seconds = 700
    write(world, **MIXED)
    pass_minutes(world, 20)
    cluster.gpus_by_capacity = {"spot": 0}
    cluster.pods = [pod for pod in cluster.pods if pod.labels[CAPACITY] != "spot"]
    pass_minutes(world, 30)
    assert ready(world) == {US: [OLD] * 4}
    world.check = lambda: fewest.append(len(cluster.ready()))
    write(world, **MIXED, image=NEW)
    pass_minutes(world, 120)
    assert (ready(world), min(fewest)) == ({US: [NEW] * 4}, 4)


def test_a_mixed_rollout_completes_when_on_demand_is_full(world):
    world.clusters[US].gpus_by_capacity = {"on-demand": 1}
    settled(world, **MIXED)
    write(world, **MIXED, image=NEW)
    pass_minutes(world, 75)
    assert ready(world) == {US: [NEW] * 4}


def test_a_revision_that_no_hardware_suits_fails_and_restarts_nothing(world):
    settled(world)
    world.write(world.item | {"placement": {"minimum_vram_gb": 900}})
    world.settle()
    assert (world.status["failure"]["code"], world.clusters[US].loads) == ("NO_CAPACITY", [OLD] * 2)
    settled(world)
    assert (world.status["state"], world.clusters[US].loads) == ("HEALTHY", [OLD] * 2)
