"""A model's fields as Markdown tables."""

import json
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from inferfleet.model.api.spec import Spec
from inferfleet.model.base import is_blank

_WORDS = {str: "text", int: "whole number", float: "number", bool: "true or false", Any: "anything"}


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (head, ["---"] * len(head), *rows)
    return "\n".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |" for line in lines)


def _type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type(arguments[0])
    if origin is Literal or (isinstance(annotation, type) and issubclass(annotation, Enum)):
        return ", ".join(f"`{word}`" for word in arguments or annotation)
    if origin in (list, dict):
        return f"{'list' if origin is list else 'map'} of {_type(arguments[-1])}"
    if origin:
        return " or ".join(_type(one) for one in arguments if one is not NoneType)
    return _WORDS.get(annotation, "map")


def _limits(field: FieldInfo) -> str:
    words = {"ge": "from", "gt": "above", "le": "to", "max_length": "at most"}
    found = [
        f"{word} {getattr(mark, name)}"
        for name, word in words.items()
        for mark in field.metadata
        if hasattr(mark, name)
    ]
    return f" ({' '.join(found)})" if found else ""


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.default
    if is_blank(default) or isinstance(default, BaseModel):
        return ""
    text = json.dumps(default, default=lambda model: model.model_dump(exclude_defaults=True))
    return f"`{text.strip(chr(34))}`"


def _nested(annotation: Any, path: str) -> Iterator[tuple[type[BaseModel], str]]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation, path
    for argument in arguments[:1] if origin is Annotated else arguments:
        yield from _nested(argument, path + {list: "[]", dict: ".*"}.get(origin, ""))


def sections(model: type[BaseModel], path: str = "", *, written: bool = True) -> Iterator[str]:
    """The model's table, then those of the models in it. What we write has no defaults to show."""
    fields = {name: field for name, field in model.model_fields.items() if field.description}
    columns = {
        "Field": [f"`{name}`" for name in fields],
        "Type": [_type(field.annotation) + _limits(field) for field in fields.values()],
        **({"Default": [_default(field) for field in fields.values()]} if written else {}),
        **({"A change is": [Spec.cost(name).value for name in fields]} if model is Spec else {}),
        "Meaning": [str(field.description) for field in fields.values()],
    }
    title = f"`{path}`" if path else "Top level"
    if fields:
        yield f"## {title}\n\n{table(list(columns), zip(*columns.values(), strict=True))}"
    for name, field in fields.items():
        for inner, where in _nested(field.annotation, f"{path}.{name}".removeprefix(".")):
            yield from sections(inner, where, written=written)
