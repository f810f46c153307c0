"""The DynamoDB client and the stored encoding, against boto3's ordinary client and against canned answers."""

import io
import json
import lzma
import zlib
from decimal import Decimal

import boto3
import pytest
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ClientError
from pydantic import BaseModel
from urllib3 import HTTPResponse

from inferfleet.adapters.aws.clients import client
from inferfleet.adapters.store.items import Items, Row, typed
from inferfleet.adapters.store.records import Records, key, pack, unpack
from tests.unit import test_client
from tests.unit.dashboard import conftest

table, account = test_client.table, conftest.account
EVERY_TYPE = {
    "endpoint_name": "llm",
    "nested": {"list": ["é", Decimal("0.1"), True, None, b"\xfb\xff", {}, []]},
    "sets": [{"a", "b"}, {Decimal(1), Decimal("2.5")}, {b"\x00", b"\xff"}],
}
FIRST_RELEASE = {"format": lzma.FORMAT_RAW, "filters": [{"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": 1 << 18}]}


class Note(BaseModel):
    text: str


def canned(*answers):
    """A client that gets each (status, body, checksum) in turn, and the bodies that it sent."""
    dynamodb, pending, sent = client(boto3.Session(), "dynamodb", None), list(answers), []

    def answer(request, **_):
        sent.append(json.loads(request.body))
        status, body, checksum = pending.pop(0)
        raw = HTTPResponse(io.BytesIO(body), preload_content=False)
        return AWSResponse(request.url, status, {"x-amz-crc32": str(checksum or zlib.crc32(body))}, raw)

    dynamodb.meta.events.register("before-send", answer)
    return dynamodb, sent


def test_items_mean_the_same_as_to_boto3(table):
    items = Items(client(boto3.Session(), "dynamodb", None), table.name)
    items.create(EVERY_TYPE)
    assert table.get_item(Key={"endpoint_name": "llm"})["Item"] == EVERY_TYPE
    table.put_item(Item=items.get("llm").item | {"more": b"\x01"})
    assert [row.item for row in items.scan()] == [EVERY_TYPE | {"more": b"\x01"}]


@pytest.mark.parametrize("size", [0, 5000, 600_000])
def test_records_are_stored_as_the_first_release_stored_them(account, size):
    ordinary, records = boto3.client("dynamodb"), account.records
    note = Note(text="".join(f"{index % 30_000:05}" for index in range(size // 5)))
    records.put("p", "new", note)
    row = ordinary.get_item(TableName=records.table, Key=key("p", "new"))["Item"]
    assert lzma.decompress(row["body"]["B"], **FIRST_RELEASE) == note.model_dump_json().encode()
    old = {"body": {"B": lzma.compress(note.model_dump_json().encode(), **FIRST_RELEASE)}}
    ordinary.put_item(TableName=records.table, Item=row | key("p", "old") | old)
    assert unpack(Note, records.get("p", "old")) == note


def test_batches_are_written_and_read(account):
    records, keys = account.records, [("p", "a"), ("p", "b")]
    writes = [{"PutRequest": {"Item": pack(*one, Note(text=one[1]))}} for one in keys]
    records.dynamodb.batch_write_item(RequestItems={records.table: writes})
    rows = records.get_many([*keys, ("p", "absent")])
    assert {one: unpack(Note, row).text for one, row in rows.items()} == {("p", "a"): "a", ("p", "b"): "b"}


def test_pages_are_followed():
    first = json.dumps({"Items": [key("p", "a")], "LastEvaluatedKey": key("p", "a")}).encode()
    dynamodb, sent = canned((200, first, None), (200, json.dumps({"Items": [key("p", "b")]}).encode(), None))
    assert [name for name, _ in Records(dynamodb, "state").rows("p")] == ["a", "b"]
    assert [request.get("ExclusiveStartKey") for request in sent] == [None, key("p", "a")]
    assert sent[1]["ExpressionAttributeValues"] == {":pk": {"S": "p"}}


def test_a_damaged_answer_is_asked_for_again_with_the_same_idempotency_token():
    dynamodb, sent = canned((200, b'{"Ite\xff', 1), (200, b"{}", None))
    writes = [{"Delete": {"TableName": "state", "Key": key("p", "a")}}]
    dynamodb.transact_write_items(TransactItems=writes)
    assert sent == [{"TransactItems": writes, "ClientRequestToken": sent[0]["ClientRequestToken"]}] * 2


def test_a_cancelled_transaction_gives_its_reasons():
    reasons = [{"Code": "None"}, {"Code": "ConditionalCheckFailed"}]
    body = {"__type": "com.amazonaws.dynamodb.v20120810#TransactionCanceledException", "CancellationReasons": reasons}
    dynamodb, _ = canned((400, json.dumps(body).encode(), None))
    with pytest.raises(ClientError) as raised:
        dynamodb.transact_write_items(TransactItems=[])
    assert raised.value.response["CancellationReasons"] == reasons


def test_half_of_a_surrogate_pair_passes_both_ways():
    stored = typed({"endpoint_name": "\ud83d"})
    dynamodb, sent = canned((200, json.dumps({"Item": stored}).encode(), None))
    assert Items(dynamodb, "endpoints").get("\ud83d") == Row(stored)
    assert sent[0]["Key"] == stored
