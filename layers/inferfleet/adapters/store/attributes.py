"""Converts between Python's values and DynamoDB's typed JSON, in which binary values are base64 text."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from boto3.dynamodb import types

from inferfleet.model.base import Json


class Binary(types.Binary):  # type: ignore[misc]
    """A binary value. Unlike `bytes`, pydantic never takes it for text; unlike boto3's class, it can be printed."""

    def __str__(self) -> str:
        return b64encode(self.value).decode()


def from_attribute(attribute: Json) -> Any:
    """Numbers are read exactly. boto3 raises for one such as 1E+100, which DynamoDB returns with all its zeros."""
    ((kind, value),) = attribute.items()
    match kind:
        case "S" | "BOOL":
            return value
        case "N":
            return Decimal(value)
        case "M":
            return {name: from_attribute(part) for name, part in value.items()}
        case "L":
            return [from_attribute(part) for part in value]
        case "NULL":
            return None
        case "B":
            return Binary(b64decode(value))
        case "SS" | "NS" | "BS":
            return {from_attribute({kind[0]: member}) for member in value}
    raise TypeError(f"DynamoDB has no type {kind}")


def to_attribute(value: Any) -> Json:
    match value:
        case str():
            return {"S": value}
        case bool():
            return {"BOOL": value}
        case int() | float() | Decimal():
            return {"N": str(value)}
        case None:
            return {"NULL": True}
        case list() | tuple():
            return {"L": [to_attribute(part) for part in value]}
        case Mapping():
            return {"M": {name: to_attribute(part) for name, part in value.items()}}
        case bytes() | bytearray() | types.Binary():
            return {"B": b64encode(bytes(value)).decode()}
        case set() | frozenset():
            members = [to_attribute(member).popitem() for member in value]
            if (kinds := {kind for kind, _ in members}) in ({"S"}, {"N"}, {"B"}):
                return {f"{kinds.pop()}S": [text for _, text in members]}
    raise TypeError(f"DynamoDB cannot store this {type(value).__name__}")
