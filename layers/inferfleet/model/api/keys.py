"""The keys that callers give to the router."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from inferfleet.model.base import AnyCase, Real, SetOrList, Unique, Whole, Word, Written, matching

MOST_KEYS = 5000

KeyName = Annotated[
    Word,
    AnyCase,
    matching(
        r"[a-z0-9]([-._@a-z0-9]{0,61}[a-z0-9])?",
        "must be at most 63 letters, digits, '-', '_', '.' and '@', starting and ending with a letter or digit",
    ),
]
ModelPattern = Annotated[
    Word,
    matching(
        r"(?a)(?=.{1,200}$)[-./\w]*(\*[-./\w]*){0,2}",
        "must be a model's name, in which up to two `*` stand for any text",
    ),
]


class KeyPolicy(Written):
    models: Annotated[list[ModelPattern], Field(max_length=100), SetOrList, Unique] = Field(
        [], description="The models that it may use. By default all."
    )
    expires_at: Real | None = Field(None, gt=0, lt=10**11, description="When it stops working, in seconds since 1970.")
    requests_per_minute: Whole | None = Field(None, ge=1, le=10**9, description="In each region.")
    tokens_per_minute: Whole | None = Field(
        None, ge=1, le=10**12, description="Of prompts and answers, in each region."
    )


class KeySummary(BaseModel):
    name: str
    state: Literal["active", "expired", "revoked", "unknown"]
    """`unknown`: the state table has lost the key or its last change, and clusters go on with what they have."""
    hint: str = ""
    created_at: float | None = None
    policy: KeyPolicy = KeyPolicy()
