"""What most stories start from."""

from tests.simulation.world import AP, EU, QUEUE_URL, US, World

OLD, NEW, NEWER = "repo/good:1", "repo/good:2", "repo/good:3"
BAD, CRASH, REFUSED, GARBLED = "repo/bad:1", "repo/crash:1", "repo/refused:1", "repo/garbled:1"
OWN_REQUEST = {"name": "greets", "request": {"path": "/hello"}}
OWN_CONTAINER = {"name": "evaluation", "container": {"image": "repo/evaluation:1"}}
AUTO = {"metrics": [{"type": "ongoing_requests"}]}
TO_ZERO = {"min_replicas": 0, "metrics": [{"type": "sqs_queue_length", "target": 1, "queue_url": QUEUE_URL}]}
SLEEPY = {"min_replicas": 0}
AT_ONCE = {"steps": [{"weight": 100, "hold_seconds": 0}], "bake_seconds": 0}
MIXED = {"replicas": 4, "capacity_type": "mixed"}


def item(regions=(US,), rollout=None, **spec):
    return {"target_regions": list(regions), "spec": {"image": OLD} | spec, "rollout": rollout or {}}


def placed_item(placement=None, **spec):
    return {"placement": placement or {"regions": 1}, "spec": {"image": OLD, "replicas": 2} | spec}


def waiting_at(weight):
    return {"steps": [{"weight": weight, "approve": True}]}


def start(world, written, name="llm"):
    endpoint = world.endpoint(name)
    endpoint.put(written)
    world.settle()
    return endpoint


def serving(regions=(US,), rollout=None, gpus=12, spot=0, **spec):
    """Gives a world, and an endpoint that has settled in it."""
    world = World(gpus, spot)
    return world, start(world, item(regions, rollout, **spec))


def priced_world(**nodes):
    """Gives a world whose inventories are known, and in which US is cheapest and AP dearest."""
    world = World(**nodes)
    for price, region in enumerate((US, EU, AP), 1):
        world.clusters[region].price = price
    world.run(1)
    return world


def change(endpoint, **spec):
    endpoint.set(**spec)
    endpoint.world.settle()


def command(endpoint, action, **fields):
    endpoint.command(action, **fields)
    endpoint.world.settle()


def sample(world, measure):
    """Gives a list that gets the measure's value now, and after every task from now on."""
    values = [measure()]
    world.watchers.append(lambda: values.append(measure()))
    return values
