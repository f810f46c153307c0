"""The item's `rollout.checks` and `rollout.builtin_checks`: what a new revision has to answer before any traffic."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from inferfleet.checks.plan import Builtin
from inferfleet.model.api.pod import (
    Env,
    EnvValue,
    JsonMap,
    Resources,
    SecretKey,
    UrlPath,
    Volume,
    WithoutNulls,
    as_json,
)
from inferfleet.model.base import AnyCase, Json, Ordered, Real, SetOrList, Text, Unique, Whole, Word, Written, matching
from inferfleet.model.image import ImageReference

MOST_CHECKS, MOST_CONTAINERS = 50, 3
# Later drafts added these. The validator would pass over them in silence.
_UNKNOWN_KEYWORDS = {
    *("prefixItems", "unevaluatedItems", "unevaluatedProperties", "dependentRequired", "dependentSchemas"),
    *("minContains", "maxContains", "$dynamicRef", "$recursiveRef"),
}
_BY_NAME = ("properties", "patternProperties", "definitions", "$defs", "dependencies")
_DATA = ("enum", "const", "default", "examples")


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return text


def _keywords(schema: Any) -> Iterator[tuple[str, Any]]:
    for part in schema if isinstance(schema, list) else ():
        yield from _keywords(part)
    for keyword, value in schema.items() if isinstance(schema, dict) else ():
        yield keyword, value
        if keyword not in _DATA:
            yield from _keywords(list(value.values()) if keyword in _BY_NAME and isinstance(value, dict) else value)


def _schema(schema: Json) -> Json:
    # Few items have a schema, and every function would pay for the import.
    import fastjsonschema

    for keyword, value in _keywords(schema):
        if keyword in _UNKNOWN_KEYWORDS:
            raise ValueError(f"{keyword} is not in draft 7 of JSON Schema, which is what is checked")
        if keyword == "$ref" and not str(value).startswith("#"):
            raise ValueError("a $ref must point into the schema itself, so start it with #")
    # With an id of its own, the library would look for the schema at that address.
    schema = {keyword: value for keyword, value in schema.items() if keyword not in ("$id", "id")}
    if any(keyword in ("$id", "id") for keyword, _ in _keywords(schema)):
        raise ValueError("only the whole schema may have an $id")
    try:
        fastjsonschema.compile_to_code(schema)
    except Exception as error:
        raise ValueError(f"is not a JSON Schema: {str(error)[:200]}") from None
    return schema


def _upper(value: Any) -> Any:
    return value.strip().upper() if isinstance(value, str) else value


Words = Annotated[list[Text], Field(max_length=200), Ordered]
HeaderName = Annotated[Word, matching(r"(?a)[-\w]{1,100}", "a header's name is letters, digits, '-' and '_'")]


class Request(Written):
    path: UrlPath = Field(description="On the pod, such as `/v1/chat/completions`.")
    method: Annotated[Literal["GET", "POST", "PUT", "HEAD", "OPTIONS"], BeforeValidator(_upper)] | None = Field(
        None, description="By default `POST` with a body, and `GET` without."
    )
    headers: Annotated[dict[HeaderName, EnvValue], Field(max_length=20), WithoutNulls] = Field(
        {}, description="Text, or `{secret, key}`. The engine's API key is sent unless `Authorization` is here."
    )
    body: Annotated[Any, BeforeValidator(as_json)] = Field(
        None, description="Text is sent as it is, and all else as JSON."
    )


class Expectation(Written):
    status: Whole = Field(200, ge=100, le=599, description="The HTTP status.")
    contains: Text | None = Field(None, description="Text that the answer has somewhere.")
    pattern: Annotated[Text, AfterValidator(_pattern)] | None = Field(
        None, description="A Python regular expression that is found in the answer."
    )
    json_schema: Annotated[JsonMap, AfterValidator(_schema)] | None = Field(
        None, description="The answer is JSON that satisfies this schema (draft 7)."
    )
    min_length: Whole | None = Field(None, ge=0, description="In characters.")
    max_length: Whole | None = Field(None, ge=0, description="In characters.")
    max_seconds: Real | None = Field(
        None, gt=0, description="Until the whole answer has come. A slow one is tried once more."
    )
    of: Annotated[Literal["text", "body"], AnyCase] = Field(
        "text",
        description="`text` is what a chat or a completion generated, and the body of any other answer.",
    )

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.max_length is not None and (self.min_length or 0) > self.max_length:
            raise ValueError("min_length must not be above max_length")
        return self


class CheckContainer(Written):
    image: ImageReference = Field(description="It passes by exiting with 0. Status shows its termination message.")
    command: Words = Field([], description="Replaces the entrypoint.")
    args: Words = Field([], description="As in Kubernetes. `$(INFERFLEET_CANDIDATE_URL)` is filled in.")
    env: Env = Field({}, description="Beside `INFERFLEET_CANDIDATE_URL` and, if there is one, `INFERFLEET_STABLE_URL`.")
    volumes: list[Volume] = Field([], max_length=20, description="Claims, ConfigMaps and Secrets to mount.")
    resources: Resources = Field(Resources(), description="By default it requests 100m CPU and 256Mi.")
    timeout_seconds: Whole = Field(
        1800, ge=1, le=86400, description="If it runs longer, it is stopped and tried again, and the rollout pauses."
    )


class Check(Written):
    name: Annotated[Word, matching(r"(?a)[-\w]{1,40}", "must be at most 40 letters, digits, '-' and '_'")] = Field(
        description="What status and history call it."
    )
    request: Request | None = Field(None, description="A request to send to a pod of the new revision.")
    expect: Expectation = Field(Expectation(), description="What its answer has to be. All that is given must hold.")
    container: CheckContainer | None = Field(None, description="In place of `request`: a program of yours.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.request is None) == (self.container is None):
            raise ValueError("give exactly one of request and container")
        if self.container and self.expect != Expectation():
            raise ValueError("expect goes with a request; a container passes by exiting with 0")
        return self


def _distinct(checks: list[Check]) -> list[Check]:
    if len({check.name for check in checks}) < len(checks):
        raise ValueError("two checks have the same name")
    if sum(check.container is not None for check in checks) > MOST_CONTAINERS:
        raise ValueError(f"at most {MOST_CONTAINERS} checks may be containers")
    return checks


Checks = Annotated[list[Check], Field(max_length=MOST_CHECKS), AfterValidator(_distinct)]


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class BuiltinChecks(Written):
    skip: Annotated[list[Annotated[Literal[Builtin, "all"], AnyCase]], Unique, SetOrList, BeforeValidator(_as_list)] = (
        Field([], description="Checks that a revision need not pass, for a change that is meant.")
    )
    tolerance: Real = Field(
        0.04, gt=0, le=1, description="How far token probabilities may be from stable's, with the same weights."
    )
    min_similarity: Real = Field(
        0.98, ge=0, lt=1, description="The least cosine between an embedding and stable's, with the same weights."
    )
    timeout_seconds: Real = Field(120, gt=0, le=3600, description="For each request, of `rollout.checks` too.")
    api_key: SecretKey | None = Field(
        None, description="The server's key, if it is not in the engine's usual variable or its `--api-key`."
    )
