from decimal import Decimal

import boto3
import moto
import pytest

from inferfleet.adapters.store.items import Items
from inferfleet.client import Client, ConcurrentEditError, InferfleetError, inference
from tests.unit.checks.servers import Model, serving
from tests.unit.installation import item


@pytest.fixture
def table():
    with moto.mock_aws():
        yield boto3.resource("dynamodb").create_table(
            TableName="inferfleet-test-endpoints",
            KeySchema=[{"AttributeName": "endpoint_name", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "endpoint_name", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )


@pytest.fixture
def meanwhile(monkeypatch):
    """Runs something between the client's read and its write."""

    def arrange(action):
        update, pending = Items.update, [action]
        monkeypatch.setattr(Items, "update", lambda *a, **k: (pending and pending.pop()(), update(*a, **k))[1])

    return arrange


def test_apply_replaces_our_attributes_and_keeps_other_systems(table):
    table.put_item(Item=item(labels={"a": "b"}, ticket=7, created_by="them", status={"state": "HEALTHY"}))
    assert Client().apply(item({"rolling_update_percentage": 0.5}, status="from a file")).result == "updated"
    stored = Client().get("llm")
    assert (stored["ticket"], stored["created_by"], stored["status"]) == (7, "them", {"state": "HEALTHY"})
    assert ("labels" in stored, stored["spec"]["rolling_update_percentage"]) == (False, Decimal("0.5"))


def test_apply_does_not_overwrite_a_concurrent_edit(table, meanwhile):
    table.put_item(Item=item())
    meanwhile(lambda: table.put_item(Item=item({"replicas": 5})))
    with pytest.raises(ConcurrentEditError):
        Client().apply(item({"image": "other:1"}))
    assert Client().get("llm") == item({"replicas": 5})


def test_the_flip_to_running_is_no_concurrent_edit(table, meanwhile):
    table.put_item(Item=item(desired_state="deploying"))
    meanwhile(lambda: table.put_item(Item=item(desired_state="running")))
    assert Client().apply(item({"image": "other:1"})).result == "updated"


def test_scale_keeps_a_concurrent_edit(table, meanwhile):
    table.put_item(Item=item())
    meanwhile(lambda: table.put_item(Item=item({"image": "other:1"})))
    Client().scale("llm", 3)
    assert Client().get("llm")["spec"] == {"image": "other:1", "replicas": 3}


def test_no_write_brings_back_a_deleted_row(table, meanwhile):
    table.put_item(Item=item())
    meanwhile(lambda: table.delete_item(Key={"endpoint_name": "llm"}))
    with pytest.raises(InferfleetError, match="there is no endpoint llm"):
        Client().stop("llm")
    assert Client().list() == []


def test_an_invalid_item_can_be_stopped_and_deleted(table):
    table.put_item(Item={"endpoint_name": "llm", "spec": "nonsense"})
    assert [Client().stop("llm").result, Client().delete("llm").result] == ["updated", "updated"]
    with pytest.raises(InferfleetError, match="being deleted"):
        Client().start("llm")


@pytest.mark.parametrize("routes", [(inference.CHAT, inference.COMPLETIONS), (inference.COMPLETIONS,)])
def test_a_prompt_goes_as_a_chat_where_the_model_takes_one(routes):
    with serving(model := Model(routes=routes), ("127.0.0.1", 0)) as port:
        answer = inference.ask(f"http://127.0.0.1:{port}", inference.completion("Hello", max_tokens=1))
        assert ("".join(answer.text()), model.asked[-1][1]) == (" Hello", routes[0])
