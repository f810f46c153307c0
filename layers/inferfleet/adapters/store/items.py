"""The endpoints table. Every write here is conditional on the user's fields being as they were read."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from botocore.exceptions import ClientError

from inferfleet.adapters.aws.clients import error_code
from inferfleet.adapters.store.attributes import from_attribute, to_attribute
from inferfleet.adapters.store.records import batch_get
from inferfleet.model.api.item import INTENT, KEY
from inferfleet.model.base import Json

_USERS = (*INTENT, "request_id", "updated_at")


class ItemTooLargeError(Exception):
    pass


def typed(item: Mapping[str, Any]) -> Json:
    return {name: to_attribute(value) for name, value in item.items()}


@dataclass(frozen=True)
class Row:
    typed: Json

    @cached_property
    def item(self) -> Json:
        return {name: from_attribute(value) for name, value in self.typed.items()}

    @property
    def name(self) -> str:
        return str(self.typed[KEY]["S"])


class Items:
    def __init__(self, dynamodb: Any, table: str) -> None:
        self._dynamodb, self._table = dynamodb, table

    def get(self, name: str) -> Row | None:
        found = self._dynamodb.get_item(TableName=self._table, Key={KEY: {"S": name}}, ConsistentRead=True).get("Item")
        return Row(found) if found else None

    def get_many(self, names: Iterable[str]) -> dict[str, Row]:
        rows = map(Row, batch_get(self._dynamodb, self._table, [{KEY: {"S": name}} for name in names]))
        return {row.name: row for row in rows}

    def scan(self, only: Iterable[str] = ()) -> Iterator[Row]:
        names = {f"#a{index}": name for index, name in enumerate(only)}
        projection = {"ProjectionExpression": ", ".join(names), "ExpressionAttributeNames": names} if names else {}
        pages = self._dynamodb.get_paginator("scan").paginate(TableName=self._table, **projection)
        return (Row(found) for page in pages for found in page["Items"])

    def create(self, item: Json) -> bool:
        """Returns False if an item of that name exists already."""
        return self._attempt(
            self._dynamodb.put_item, Item=typed(item), ConditionExpression=f"attribute_not_exists({KEY})"
        )

    def update(
        self, row: Row, values: Mapping[str, Any], remove: Iterable[str] = (), guard: Iterable[str] = ()
    ) -> bool:
        """Returns False if the row is gone, or if the user's fields or those in `guard` have changed."""
        request = _unchanged(row, (*_USERS, *guard))
        names, given = request["ExpressionAttributeNames"], request.setdefault("ExpressionAttributeValues", {})
        sets, removes = [], []
        for index, (name, value) in enumerate(typed(values).items()):
            names[f"#s{index}"], given[f":s{index}"] = name, value
            sets.append(f"#s{index} = :s{index}")
        for index, name in enumerate(remove):
            names[f"#r{index}"] = name
            removes.append(f"#r{index}")
        expression = f"SET {', '.join(sets)}" + (f" REMOVE {', '.join(removes)}" if removes else "")
        return self._attempt(self._dynamodb.update_item, UpdateExpression=expression, **request)

    def delete(self, row: Row) -> bool:
        return self._attempt(self._dynamodb.delete_item, **_unchanged(row, _USERS))

    def _attempt(self, write: Any, **request: Any) -> bool:
        try:
            write(TableName=self._table, **request)
        except ClientError as error:
            if error_code(error) in ("ConditionalCheckFailedException", "TransactionConflictException"):
                return False
            if error_code(error) == "ValidationException" and "exceeded the maximum allowed size" in str(error):
                raise ItemTooLargeError from error
            raise
        return True


def _unchanged(row: Row, attributes: Iterable[str]) -> Json:
    conditions, names, values = [f"attribute_exists({KEY})"], {}, {}
    for index, name in enumerate(attributes):
        names[f"#c{index}"] = name
        if name in row.typed:
            values[f":c{index}"] = row.typed[name]
        conditions.append(f"#c{index} = :c{index}" if name in row.typed else f"attribute_not_exists(#c{index})")
    return {
        "Key": {KEY: row.typed[KEY]},
        "ConditionExpression": " AND ".join(conditions),
        "ExpressionAttributeNames": names,
        **({"ExpressionAttributeValues": values} if values else {}),
    }
