"""What the control plane makes of a pin, whenever and however often that arrives."""

import pytest

from inferfleet.model.failure import Code, failure
from inferfleet.model.state.cluster import ClusterRecord, InventoryRecord
from inferfleet.model.state.inventory import Inventory
from inferfleet.model.state.pins import Pinned, PinRequest
from inferfleet.weights.checksums import Checksum
from inferfleet.weights.manifest import File, Manifest
from tests.unit.installation import EU, US, item
from tests.unit.simulated.world import World

COMMIT = "c" * 40


def manifest(commit=COMMIT):
    return Manifest("org/model", (File("model.safetensors", 10**11, Checksum("sha256", "ab" * 32)),), commit)


def answer(world, **outcome):
    world.handle()
    world.handle(Pinned(key=PinRequest(**world.pins[-1]["request"]).key, **outcome))
    world.settle(100)


def arguments(world):
    (rendering,) = world.state.works[US].renderings.values()
    return " ".join(rendering.template["spec"]["containers"][0]["args"])


def test_nothing_starts_before_the_pin_and_a_lost_request_is_made_again():
    world = World()
    world.write(item({"model_source": "org/model"}))
    world.round()
    world.round(200)
    assert (world.status["message"], world.state.works, len(world.pins)) == ("pinning model_source", {}, 2)
    answer(world, manifest=manifest().dumps())
    answer(world, manifest=manifest("d" * 40).dumps())
    assert (world.status["state"], f"--revision {COMMIT}" in arguments(world)) == ("HEALTHY", True)


@pytest.mark.parametrize(("source", "state"), [("org/model", "DEPLOY_FAILED"), (f"org/model@{COMMIT}", "HEALTHY")])
def test_a_gated_model_needs_a_token_or_a_commit(source, state):
    world = World()
    world.write(item({"model_source": source}))
    answer(world, failure=failure(Code.WEIGHTS_GATED, "it is gated"))
    assert world.status["state"] == state
    assert ("token_secret_arn" if state == "DEPLOY_FAILED" else "left to the engine") in world.status["message"]


def test_with_the_state_table_lost_a_source_that_has_moved_still_changes_nothing():
    world = World()
    world.write(item({"model_source": "org/model"}))
    answer(world, manifest=manifest().dumps())
    world.state.restore(World().state.backup())
    answer(world, manifest=manifest("d" * 40).dumps())
    assert (world.status["state"], len(world.clusters[US].loads)) == ("HEALTHY", 1)
    assert f"--revision {COMMIT}" in arguments(world)


def test_a_placement_for_time_goes_where_the_weights_are():
    world = World()

    def record(region):
        mirrored = [manifest().identity] if region == EU else []
        stock = InventoryRecord(at=world.now, inventory=Inventory(), mirrored=mirrored)
        return ClusterRecord(heartbeat=world.state.heartbeats.get(region), stocktake=stock)

    world.state.cluster_record = record
    world.round()
    world.write(item({"model_source": "org/model", "gpu_count": 0}, target_regions=[], placement={"optimize": "time"}))
    answer(world, manifest=manifest().dumps())
    assert world.item["region_status"].keys() == {EU}


def test_a_failed_refresh_never_replaces_pinned_pods_with_unpinned_ones():
    world = World()
    world.write(item({"model_source": "org/model"}))
    answer(world, manifest=manifest().dumps())
    world.write(item({"model_source": "org/model", "weights": {"refresh": "1"}}))
    answer(world, failure=failure(Code.WEIGHTS_TIMEOUT, "the hub timed out"))
    assert (world.status["failure"]["code"], len(world.clusters[US].loads)) == ("WEIGHTS_TIMEOUT", 1)
