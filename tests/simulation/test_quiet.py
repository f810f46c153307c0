"""With nothing changing, nothing is written, and reads do not grow with the number of endpoints."""

from collections import Counter

from tests.simulation.stories import item, placed_item, priced_world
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
