"""Other systems write items too, with any type that DynamoDB has in any place."""

import copy
import json
from decimal import Decimal

import pytest

from inferfleet.adapters.store.items import Row, typed
from inferfleet.adapters.store.records import key
from inferfleet.client import Client, InferfleetError
from inferfleet.client.documents import to_json, to_yaml
from inferfleet.client.endpoints import current_status
from inferfleet.client.events import events
from inferfleet.decide.render.admission import check
from inferfleet.model.api.item import as_note
from inferfleet.model.resources import Partition
from inferfleet.model.state.observation import Observation
from inferfleet_cli import show
from inferfleet_cli.dashboard import views
from tests.unit.dashboard import conftest
from tests.unit.dashboard.account import ENDPOINTS, STATE
from tests.unit.installation import US, item, settings
from tests.unit.test_commands import run

account = conftest.account
HUGE, TINY = Decimal("1" + "0" * 100), Decimal("1E-100")
ODD = [b"text", {b"\xff", b"\x00"}, HUGE, -HUGE, TINY, {HUGE, TINY}, [b"\xff"], {"a": b"\xff"}, {"a", "b"}]
FOREIGN = {
    "created_by": b"\xff",
    "odd": ODD,
    "budget": HUGE,
    "dust": TINY,
    "precise": [Decimal("1." + "0" * 30 + "1"), Decimal("123456789012345678901.5"), Decimal("0." + "3" * 38)],
}
FULL = item(
    {
        "replicas": 2,
        "args": ["--a"],
        "env": {"A": "b"},
        "resources": {"limits": {"cpu": "2"}},
        "tolerations": [{"key": "a", "toleration_seconds": 1}],
        "user_config": {"a": 1},
        "pod_patch": {"spec": {"containers": [{"name": "server", "resources": {"limits": {"cpu": 2}}}]}},
        "autoscaling": {"max_replicas": 3, "metrics": [{"type": "cpu", "target": 50}]},
        "canary": {"image": "a:2", "weight": 5},
    },
    desired_state="running",
    request_id="1",
    namespace="team-b",
    labels={"a": "b"},
    rollout={"steps": [{"weight": 5, "approve": True}]},
    status={"state": "HEALTHY", "request_id": "1", "message": "", "rollout": {"phase": "completed"}},
    region_status={US: {"state": "running", "replicas_ready": 1, "canary": {"revision": "a", "weight": 5}}},
)


def as_read(written):
    return Row(typed(written)).item


def paths(value, path=()):
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for name, part in parts:
        yield (*path, name)
        yield from paths(part, (*path, name))


def with_value(path, value):
    changed = target = copy.deepcopy(FULL)
    for name in path[:-1]:
        target = target[name]
    target[path[-1]] = value
    return as_read(changed)


def test_no_value_in_any_place_crashes_a_reader():
    installation = settings()
    assert check(as_read(FULL), installation)[1] == []
    for path in paths(FULL):
        for value in ODD if path != ("endpoint_name",) else ():
            odd = with_value(path, value)
            check(odd, installation)
            json.dumps([show.fleet([odd]), show.endpoint(odd), views.detail(odd), to_json(odd)], allow_nan=False)
            current_status(odd)
    assert "dGV4dA==" in to_yaml([as_read({"odd": ODD})])


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        (("request_id",), "request_id: must be text"),
        (("namespace",), "namespace: must be text"),
        (("spec", "image"), "spec.image: must be text"),
        (("spec", "args", 0), "spec.args[0]: must be text"),
        (("spec", "env", "A"), "spec.env.A: must be text, or {secret, key}"),
        (("labels", "a"), "labels.a: must be text"),
    ],
)
def test_a_binary_is_refused_where_text_is_wanted(path, problem):
    assert check(with_value(path, b"text"), settings())[1] == [problem]


@pytest.mark.parametrize(
    ("value", "note"),
    [(b"\xff", "/w=="), (Decimal("1E+3"), "1000"), ({"b", "a"}, "a, b"), ({"b": [1], "a": b"1"}, "a=MQ==, b=1")],
)
def test_status_echoes_any_request_id_as_the_same_text_each_time(value, note):
    read = as_read({"request_id": value, "status": {"request_id": note}})
    assert (as_note(read["request_id"]), current_status(read)) == (note, read["status"])


@pytest.mark.parametrize("output", ["yaml", "json"])
def test_commands_work_on_such_an_item_and_leave_its_foreign_attributes_alone(account, output, monkeypatch):
    # moto projects items with boto3's deserializer, which cannot read all of DynamoDB's numbers.
    monkeypatch.setattr("moto.dynamodb.models.dynamo_type.deserializer._deserialize_n", Decimal)

    def foreign():
        stored = account.dynamodb.get_item(TableName=ENDPOINTS, Key={"endpoint_name": {"S": "llm"}})["Item"]
        return {name: Row(stored).item[name] for name in FOREIGN}

    account.put(FULL | FOREIGN)
    assert run("apply -f -", run(f"get llm -o {output}").stdout).stdout == "llm unchanged\n"
    account.put(with_value(("spec", "env", "A"), b"\xff") | FOREIGN | {"request_id": b"1", "abandoned_regions": HUGE})
    for line in ("list", "get llm", "status llm", "scale llm 3", "stop llm", "start llm", f"delete llm --abandon {US}"):
        assert [run(f"{line} -o {form}").exit_code for form in ("text", output)] == [0, 0]
    assert Client().get("llm")["spec"]["env"] == {"A": b"\xff"}
    assert run("apply -f -", json.dumps(item())).stdout == "llm updated\n"
    assert foreign() == FOREIGN


def test_a_record_of_a_newer_release_asks_for_an_upgrade(account):
    account.put(item())
    newer = {"format": {"N": "99"}, "body": {"B": ""}}
    for partition, name in (("endpoint#", "llm"), ("event#llm", "1"), (f"observation#{US}", "llm")):
        account.dynamodb.put_item(TableName=STATE, Item=key(partition, name) | newer)
    for read in (
        lambda: run("history llm"),
        lambda: list(events(Client(), "llm")),
        lambda: Client().state.cluster(US).read(Partition.OBSERVATION, Observation, None),
    ):
        with pytest.raises(InferfleetError, match="upgrade the inferfleet CLI"):
            read()
