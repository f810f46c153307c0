"""An in-memory DynamoDB client. It speaks wire JSON, as the product's client does."""

import base64
import functools
import re
from collections import Counter, defaultdict
from decimal import Decimal
from types import SimpleNamespace

from botocore.exceptions import ClientError

MOST_ACTIONS, MOST_KEYS = 100, 100


def typed(value):
    """Unlike boto3's serializer, this takes every number that DynamoDB does."""
    match value:
        case None:
            return {"NULL": True}
        case bool():
            return {"BOOL": value}
        case str():
            return {"S": value}
        case bytes():
            return {"B": base64.b64encode(value).decode()}
        case dict():
            return {"M": {name: typed(part) for name, part in value.items()}}
        case list():
            return {"L": [typed(part) for part in value]}
    return {"N": str(value)}


def plain(value):
    ((kind, content),) = value.items()
    if kind == "M":
        return {name: plain(part) for name, part in content.items()}
    if kind == "L":
        return [plain(part) for part in content]
    if kind == "N":
        return int(content) if content.lstrip("-").isdecimal() else float(content)
    if kind == "B":
        return base64.b64decode(content)
    return None if kind == "NULL" else content


def _error(code, message="", **more):
    return ClientError({"Error": {"Code": code, "Message": message}, **more}, "DynamoDB")


@functools.cache
def _clauses(expression):
    """Parses an AND of ORs into (operator, attribute, placeholder) terms."""

    def term(text):
        if call := re.fullmatch(r"\(?(\w+)\(([#\w]+)(?:, ?(:\w+))?\)\)?", text):
            return call.groups()
        attribute, operator, placeholder = text.strip("()").split()
        return operator, attribute, placeholder

    return [[term(text) for text in clause.split(" OR ")] for clause in expression.split(" AND ")]


def _ordinal(value):
    return Decimal(value["N"]) if "N" in value else value["S"]


_OPERATORS = {
    "attribute_exists": lambda stored, _: stored is not None,
    "attribute_not_exists": lambda stored, _: stored is None,
    "begins_with": lambda stored, given: stored is not None and stored["S"].startswith(given["S"]),
    "=": lambda stored, given: stored == given,
    "<": lambda stored, given: stored is not None and _ordinal(stored) < _ordinal(given),
    ">=": lambda stored, given: stored is not None and _ordinal(stored) >= _ordinal(given),
}


def _holds(request, row, expression="ConditionExpression"):
    if expression not in request:
        return True
    names, values = request.get("ExpressionAttributeNames", {}), request.get("ExpressionAttributeValues", {})
    for clause in _clauses(request[expression]):
        for operator, attribute, placeholder in clause:
            if _OPERATORS[operator](row.get(names.get(attribute, attribute)), values.get(placeholder)):
                break
        else:
            return False
    return True


def _updated(request, row):
    names, row = request.get("ExpressionAttributeNames", {}), row | request["Key"]
    for verb, parts in re.findall(r"(SET|REMOVE) (.*?)(?= SET | REMOVE |$)", request["UpdateExpression"]):
        for part in parts.split(", "):
            name, _, placeholder = part.partition(" = ")
            if verb == "SET":
                row[names.get(name, name)] = request["ExpressionAttributeValues"][placeholder]
            else:
                row.pop(names.get(name, name), None)
    return row


class Table:
    """Rows are never changed in place, so a backup can share them."""

    def __init__(self, keys, stream):
        self.keys, self.stream, self.partitions = keys, stream, defaultdict(dict)

    def key_of(self, row):
        return row[self.keys[0]]["S"], row[self.keys[-1]]["S"]

    def get(self, key):
        partition, sort = self.key_of(key)
        return self.partitions[partition].get(sort)

    def store(self, key, row):
        """A row of None is a deletion. As in DynamoDB, a write that changes nothing makes no stream record."""
        partition, sort = self.key_of(key)
        before = self.partitions[partition].pop(sort, None)
        if row is not None:
            self.partitions[partition][sort] = row
        if row != before:
            self.stream(before, row)

    def rows(self, partition=None):
        chosen = sorted(self.partitions) if partition is None else [partition]
        return [row for one in chosen for _, row in sorted(self.partitions[one].items())]

    def backup(self):
        return {partition: dict(rows) for partition, rows in self.partitions.items()}

    def restore(self, backup):
        self.partitions = defaultdict(dict, {partition: dict(rows) for partition, rows in backup.items()})


class DynamoDB:
    def __init__(self, tables, before_call):
        self.tables, self._before_call, self.calls = tables, before_call, Counter()
        self.written = []

    def _begin(self, operation):
        self.calls[operation] += 1
        self._before_call()

    def get_item(self, TableName, Key, **_):
        self._begin("get_item")
        row = self.tables[TableName].get(Key)
        return {"Item": row} if row else {}

    def batch_get_item(self, RequestItems):
        self._begin("batch_get_item")
        responses = {}
        for name, request in RequestItems.items():
            table, keys = self.tables[name], request["Keys"]
            if not 0 < len({table.key_of(key) for key in keys}) == len(keys) <= MOST_KEYS:
                raise _error("ValidationException", "a batch takes 1 to 100 distinct keys")
            responses[name] = sorted(filter(None, map(table.get, keys)), key=table.key_of)
        return {"Responses": responses, "UnprocessedKeys": {}}

    def query(self, **request):
        self._begin("query")
        partition = request["ExpressionAttributeValues"][_clauses(request["KeyConditionExpression"])[0][0][2]]["S"]
        rows = self.tables[request["TableName"]].rows(partition)
        rows = [row for row in rows if _holds(request, row, "KeyConditionExpression")]
        return {"Items": rows[:: 1 if request.get("ScanIndexForward", True) else -1][: request.get("Limit")]}

    def scan(self, TableName, **_):
        self._begin("scan")
        return {"Items": self.tables[TableName].rows()}

    def get_paginator(self, operation):
        return SimpleNamespace(paginate=lambda **request: [getattr(self, operation)(**request)])

    def put_item(self, **request):
        return self._write_one("Put", request)

    def update_item(self, **request):
        return self._write_one("Update", request)

    def delete_item(self, **request):
        return self._write_one("Delete", request)

    def transact_write_items(self, TransactItems, **_):
        self._begin("transact_write_items")
        actions = [next(iter(action.items())) for action in TransactItems]
        if len(actions) > MOST_ACTIONS:
            raise _error("ValidationException", f"a transaction of {len(actions)} actions")
        if len({self._address(request) for _, request in actions}) < len(actions):
            raise _error("ValidationException", "a transaction has several actions on one item")
        codes = ["None" if self._allowed(request) else "ConditionalCheckFailed" for _, request in actions]
        if "ConditionalCheckFailed" in codes:
            raise _error("TransactionCanceledException", CancellationReasons=[{"Code": code} for code in codes])
        for verb, request in actions:
            if verb != "ConditionCheck":
                self._write(verb, request)
        return {}

    def _address(self, request):
        return request["TableName"], *self.tables[request["TableName"]].key_of(request.get("Key") or request["Item"])

    def _present(self, request):
        return self.tables[request["TableName"]].get(request.get("Key") or request["Item"]) or {}

    def _allowed(self, request):
        return _holds(request, self._present(request))

    def _write_one(self, verb, request):
        self._begin(f"{verb.lower()}_item")
        if not self._allowed(request):
            raise _error("ConditionalCheckFailedException")
        self._write(verb, request)
        return {}

    def _write(self, verb, request):
        row = _updated(request, self._present(request)) if verb == "Update" else request.get("Item")
        self.written.append(self._address(request))
        self.tables[request["TableName"]].store(request.get("Key") or request["Item"], row)
