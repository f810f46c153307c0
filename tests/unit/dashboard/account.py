"""An installation's two tables in moto, filled with what the real decisions make of a story."""

import threading
from contextlib import contextmanager

import boto3

from inferfleet.adapters.aws.clients import client
from inferfleet.adapters.store.items import typed
from inferfleet.adapters.store.records import Records
from inferfleet.decide.cluster.analysis import Evidence
from inferfleet.model.resources import Partition
from inferfleet_cli.dashboard.server import Server
from inferfleet_cli.dashboard.sources import Sources
from tests.simulation.product import compressed, simulated
from tests.simulation.world import World
from tests.unit.analysis.fleet import Fleet
from tests.unit.installation import AP, EU, US, item

ENDPOINTS, STATE = "inferfleet-test-endpoints", "inferfleet-test-state"
NAME, SECRET = "llm", "s3cr3t"
HOSTILE = '<img src=x onerror="document.title=1">&amp;</td><script>document.title=1</script>'
STEPS = [{"weight": 25}, {"weight": 50, "approve": True}]


class Account:
    def __init__(self):
        self.dynamodb = client(boto3.Session(), "dynamodb", None)
        self.records = Records(self.dynamodb, STATE)
        for table, keys in ((ENDPOINTS, ["endpoint_name"]), (STATE, ["pk", "sk"])):
            self.dynamodb.create_table(
                TableName=table,
                KeySchema=[{"AttributeName": k, "KeyType": t} for k, t in zip(keys, ("HASH", "RANGE"), strict=False)],
                AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"} for key in keys],
                BillingMode="PAY_PER_REQUEST",
            )

    def put(self, *items):
        for one in items:
            self.dynamodb.put_item(TableName=ENDPOINTS, Item=typed(one))

    def store(self, world):
        if world.endpoint().item:
            self.put(world.endpoint().item)
        for row in world.state.rows():
            if not row["pk"]["S"].startswith(Partition.ANALYSIS):
                self.dynamodb.put_item(TableName=STATE, Item=compressed(row))

    def judge(self, region, run, **canary):
        """Stores the evidence of a run whose canary pod changes in these ways after a while."""
        fleet = Fleet(id=run, weight=25)
        fleet.run(200)
        fleet.change(weight=50)
        fleet.run(100)
        vars(fleet.canary[0]).update(canary)
        fleet.run(400)
        self.records.put(Partition.ANALYSIS.of(region), NAME, Evidence.model_validate_json(fleet.stored))
        return fleet


def rollout_id(client):
    return client.state.endpoint(NAME).releases.rollout.id


def updated(*specs, **policy):
    """A world in which each spec was written in turn, and went as far as it could."""
    with simulated():
        world = World()
        for spec in specs:
            world.endpoint(NAME).put(item({"replicas": 4} | spec, target_regions=[US, EU, AP], rollout=policy))
            world.settle()
    return world


def awaiting_approval(**more):
    old = {"image": "repo/good:1", "env": {"TOKEN": f"{SECRET}-old", "SAME": SECRET, "GONE": SECRET}}
    new = {"image": "repo/good:2", "env": {"TOKEN": f"{SECRET}-new", "SAME": SECRET}}
    return updated(old, new | more, steps=STEPS)


def listed(name, state="HEALTHY", message="running", regions=(US,), **fields):
    """An item with a status. A field that is None is left out."""
    each = {"state": "running", "replicas_ready": 2, "replicas_desired": 2, "gpus": 2, "cost_per_hour": 2.5} | fields
    each = {key: value for key, value in each.items() if value is not None}
    mirror = {"status": {"state": state, "message": message}, "region_status": dict.fromkeys(regions, each)}
    return item({"env": {"TOKEN": SECRET}}, endpoint_name=name) | mirror


@contextmanager
def serving(client):
    with Server(Sources(client), 0) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
