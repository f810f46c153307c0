"""The state table as a store of typed records, each compressed and marked with its format's version."""

import lzma
import random
import time
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from inferfleet.model.base import Json, problems
from inferfleet.model.state.base import FORMAT
from inferfleet.model.state.migrations import FROM_FORMAT_1

BATCH_GET_LIMIT, PARALLEL_BATCHES = 100, 10
# LZMA is used because a revision repeats its env in each cluster's rendering, further apart than zlib looks.
_LARGEST_DICTIONARY, _SMALLEST_DICTIONARY = 1 << 18, 1 << 12

Key = tuple[str, str]
M = TypeVar("M", bound=BaseModel)


class NewerRecordError(Exception):
    """A record has a format, a field or a value that only a newer release writes. The text quotes no value."""


def key(partition: str, name: str) -> Json:
    return {"pk": {"S": partition}, "sk": {"S": name}}


def _filters(size: int) -> list[Json]:
    """Setting up a large dictionary costs more than compressing a small record, and a reader's may be larger."""
    dictionary = min(max(size, _SMALLEST_DICTIONARY), _LARGEST_DICTIONARY)
    return [{"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": dictionary}]


_READING = _filters(_LARGEST_DICTIONARY)


def pack(partition: str, name: str, record: BaseModel, **numbers: float) -> Json:
    text = record.model_dump_json(exclude_defaults=True).encode()
    body = b2a_base64(lzma.compress(text, lzma.FORMAT_RAW, filters=_filters(len(text))), newline=False).decode()
    extra = {attribute: {"N": str(number)} for attribute, number in numbers.items()}
    return {**key(partition, name), "format": {"N": str(FORMAT)}, "body": {"B": body}, **extra}


def format_of(row: Json) -> int:
    return int(row["format"]["N"])


def unpack(model: type[M], row: Json) -> M:
    name = f"{row['pk']['S']}/{row['sk']['S']}"
    if format_of(row) > FORMAT:
        raise NewerRecordError(f"the record {name} has format {format_of(row)}")
    body = lzma.decompress(a2b_base64(row["body"]["B"]), lzma.FORMAT_RAW, filters=_READING)
    if format_of(row) == 1 and (migrate := FROM_FORMAT_1.get(model.__name__)):
        body = to_json(migrate(from_json(body)))
    try:
        return model.model_validate_json(body)
    except ValidationError as invalid:
        field = problems(invalid)[0].partition(":")[0]
        raise NewerRecordError(f"the record {name} has {field}, which this release does not know") from None


def unpack_any(model: type[M], row: Json | None) -> M | None:
    return unpack(model, row) if row else None


def batch_get(dynamodb: Any, table: str, keys: list[Json]) -> Iterator[Json]:
    """A consistent read of any number of rows. Its batches go at once, since the table may be in another region."""

    def read(batch: list[Json]) -> list[Json]:
        answer = dynamodb.batch_get_item(RequestItems={table: {"Keys": batch, "ConsistentRead": True}})
        rows: list[Json] = answer["Responses"].get(table, [])
        if unprocessed := answer.get("UnprocessedKeys", {}).get(table):
            time.sleep(random.uniform(0.05, 0.2))
            return rows + read(unprocessed["Keys"])
        return rows

    batches = [keys[start : start + BATCH_GET_LIMIT] for start in range(0, len(keys), BATCH_GET_LIMIT)]
    if len(batches) <= 1:
        return chain.from_iterable(map(read, batches))
    with ThreadPoolExecutor(PARALLEL_BATCHES) as pool:
        return chain.from_iterable(list(pool.map(read, batches)))


class Records:
    """Every read is consistent, unless it says otherwise."""

    def __init__(self, dynamodb: Any, table: str) -> None:
        self.dynamodb, self.table = dynamodb, table

    def get(self, partition: str, name: str) -> Json | None:
        row: Json | None = self.dynamodb.get_item(
            TableName=self.table, Key=key(partition, name), ConsistentRead=True
        ).get("Item")
        return row

    def get_many(self, keys: Iterable[Key]) -> dict[Key, Json]:
        found = batch_get(self.dynamodb, self.table, [key(*one) for one in keys])
        return {(row["pk"]["S"], row["sk"]["S"]): row for row in found}

    def rows(self, partition: str, *, consistent: bool = True, start: str = "") -> Iterator[tuple[str, Json]]:
        pages = self.dynamodb.get_paginator("query").paginate(
            TableName=self.table,
            KeyConditionExpression="pk = :pk AND sk >= :start" if start else "pk = :pk",
            ExpressionAttributeValues={":pk": {"S": partition}} | ({":start": {"S": start}} if start else {}),
            ConsistentRead=consistent,
        )
        return ((row["sk"]["S"], row) for page in pages for row in page["Items"])

    def last_rows(self, partition: str, count: int) -> list[Json]:
        """Returns the rows with the highest sort keys, highest first."""
        rows: list[Json] = self.dynamodb.query(
            TableName=self.table,
            KeyConditionExpression="pk = :pk",
            ExpressionAttributeValues={":pk": {"S": partition}},
            ConsistentRead=True,
            ScanIndexForward=False,
            Limit=count,
        )["Items"]
        return rows

    def put(self, partition: str, name: str, record: BaseModel, lifetime: float | None = None) -> None:
        expiry = {"expires": int(time.time() + lifetime)} if lifetime else {}
        self.dynamodb.put_item(TableName=self.table, Item=pack(partition, name, record, **expiry))

    def delete(self, partition: str, name: str) -> None:
        self.dynamodb.delete_item(TableName=self.table, Key=key(partition, name))
