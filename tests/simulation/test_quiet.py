"""With nothing changing, nothing is written, and reads do not grow with the number of endpoints."""

from collections import Counter

import pytest

from tests.simulation.stories import NEW, item, placed_item, priced_world, serving
from tests.simulation.world import AP, EU, US


def quiet_calls(count, written):
    world = priced_world(gpus=64, node_gpus=64)
    for number in range(count):
        world.endpoint(f"llm-{number}").put(written)
    world.settle()
    assert {endpoint.state for endpoint in world.endpoints.values()} == {"HEALTHY"}
    counters = [world.dynamodb.calls, *(cluster.calls for cluster in world.clusters.values())]
    for counter in counters:
        counter.clear()
    world.skip(600)
    world.run()
    return sum(counters, Counter())


def test_a_quiet_round_makes_as_many_calls_for_twelve_endpoints_as_for_two():
    few, many = (quiet_calls(count, item([US, EU, AP])) for count in (2, 12))
    assert few == many
    assert not many.keys() & {"apply", "delete", "update_item", "transact_write_items"}


def test_so_it_does_for_placed_endpoints():
    assert quiet_calls(2, placed_item()) == quiet_calls(12, placed_item())


def test_the_echo_of_our_own_status_costs_one_read_and_a_status_that_someone_changed_is_put_right():
    world, llm = serving()
    ours = world.items.get(llm.key)
    theirs = ours | {"status": {"M": ours["status"]["M"] | {"state": {"S": "UNHEALTHY"}}}}
    world.dynamodb.calls.clear()
    world.product.stream(theirs, ours)
    assert world.dynamodb.calls == {"batch_get_item": 1}
    world.items.store(llm.key, theirs)
    world.product.stream(ours, theirs)
    assert llm.state == "HEALTHY"


@pytest.mark.parametrize(
    ("change", "state"),
    [
        (lambda world, llm: llm.set(image=NEW), "UPDATING"),
        (lambda world, llm: world.clusters[US].sicken(llm.pods(US)[0]), "UNHEALTHY"),
        (lambda world, llm: world.suspended.update({"sweep", "observe"}), "UNHEALTHY"),
    ],
    ids=["the item", "a report", "only the time"],
)
def test_a_resync_alone_notices_what_changes_about_an_endpoint_at_rest(change, state):
    world, llm = serving()
    world.suspended.add("converge")
    change(world, llm)
    world.run_until(lambda: llm.state == state, 600)
