"""The base of everything that people and their systems write, and the errors that they read."""

import difflib
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

Json = dict[str, Any]
REGION = r"[a-z]{2,4}(-[a-z]{1,12}){1,2}-\d{1,2}"


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that `word` most likely meant."""
    by_folded = {name.lower().replace("_", ""): name for name in known}
    found = difflib.get_close_matches(re.sub(r"[-_\s]", "", word[:80].lower()), by_folded, n=1, cutoff=cutoff)
    return by_folded[found[0]] if found else None


def plain_text(value: Any) -> Any:
    """Numbers and booleans as the text that a shell would be given."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float | Decimal):
        text = format(Decimal(str(value)), "f")
        return text.rstrip("0").rstrip(".") if "." in text else text
    return value


def as_map(value: Any) -> Json:
    """Returns the value if it is a map, and otherwise an empty one. An item's writer may use any type anywhere."""
    return value if isinstance(value, dict) else {}


def storable(value: Any) -> Any:
    """Converts floats to decimals, which is how they come back from DynamoDB."""
    if isinstance(value, dict):
        return {key: storable(part) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        return [storable(part) for part in value]
    return Decimal(repr(value)) if isinstance(value, float) else value


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _trimmed(value: Any) -> Any:
    value = plain_text(value)
    return value.strip() if isinstance(value, str) else value


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _in_order(value: Any) -> Any:
    return sorted(value, key=str) if isinstance(value, set | frozenset) else value


def _ordered(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        raise ValueError("must be a list: a set has no order")
    return value


def matching(pattern: str, rule: str) -> AfterValidator:
    """Validates against `pattern`, and gives `rule` as the error in place of the regular expression."""
    compiled = re.compile(pattern)

    def check(value: str) -> str:
        if not compiled.fullmatch(value):
            raise ValueError(rule)
        return value

    return AfterValidator(check)


Numeric = BeforeValidator(_number)
AnyCase = BeforeValidator(_folded)
Ordered = BeforeValidator(_ordered)
SetOrList = BeforeValidator(_in_order)
Unique = AfterValidator(lambda values: list(dict.fromkeys(values)))

Text = Annotated[str, BeforeValidator(plain_text)]
Word = Annotated[str, BeforeValidator(_trimmed)]
Whole = Annotated[int, Numeric]
Real = Annotated[float, Field(allow_inf_nan=False), Numeric]
Region = Annotated[str, AnyCase, matching(REGION, "must be an AWS region, such as us-east-1")]
Label = Annotated[
    Word,
    matching(
        r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?",
        "must be at most 63 lowercase letters, digits and '-', starting and ending with a letter or digit",
    ),
]
ObjectName = Annotated[
    Word,
    matching(
        r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?",
        "must be a Kubernetes name: lowercase letters, digits, '-' and '.', starting and ending with a letter or digit",
    ),
]


def is_blank(value: Any) -> bool:
    """Null and empty mean "the default" wherever a field is expected."""
    return value is None or (isinstance(value, str | dict | list) and not value)


class Written(BaseModel):
    """A map that someone wrote: blank fields take their default, and unknown keys are refused by name."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, defer_build=True)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """It is frozen, and pydantic would otherwise copy it each time that it serves as a field's default."""
        return self

    @classmethod
    def unknown_key(cls, key: str, written: Mapping[str, Any]) -> str | None:
        """Why `key` is refused, or None to ignore it."""
        if meant := nearest(key, cls.model_fields):
            return f"unknown field; did you mean {meant}?"
        return f"unknown field; the fields here are {', '.join(cls.model_fields)}"

    @model_validator(mode="wrap")
    @classmethod
    def _known_fields(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return handler(data)
        errors = [
            _error((str(key),), why)
            for key in data
            if key not in cls.model_fields and (why := cls.unknown_key(str(key), data))
        ]
        try:
            model = handler({k: v for k, v in data.items() if k in cls.model_fields and not is_blank(v)})
        except ValidationError as invalid:
            errors += [_error(error["loc"], _cause(error)) for error in invalid.errors()]
        if errors:
            raise ValidationError.from_exception_data(cls.__name__, errors)
        return model


_CAUSES = {
    "missing": "is required",
    "int_from_float": "must be a whole number",
    "int_parsing": "must be a whole number",
    "int_type": "must be a whole number",
    "float_parsing": "must be a number",
    "float_type": "must be a number",
    "string_type": "must be text",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "list_type": "must be a list",
    "dict_type": "must be a map",
    "model_type": "must be a map",
}


def _cause(error: Mapping[str, Any]) -> str:
    text: str = _CAUSES.get(error["type"], error["msg"])
    return text.removeprefix("Value error, ").replace("Input should", "must")


def _error(loc: tuple[int | str, ...], cause: str) -> InitErrorDetails:
    return {"type": PydanticCustomError("written", "{cause}", {"cause": cause}), "loc": loc, "input": None}


def problems(invalid: ValidationError) -> list[str]:
    """One `field: cause` line per error. Values are never quoted, since they may be secret."""
    lines = []
    for error in invalid.errors():
        parts = [part for part in error["loc"] if part != "[key]"]
        # A key that was written as NAME=value holds a value, which may be secret.
        keys = [part if isinstance(part, int) else re.sub(r"(?s)=.*", "=***", part[:80]) for part in parts]
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
        lines.append(f"{path.removeprefix('.')}: {_cause(error)}" if path else _cause(error))
    return lines
