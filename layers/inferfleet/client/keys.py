"""The keys that callers give to the router."""

import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from pydantic import ValidationError

from inferfleet.client.endpoints import Client
from inferfleet.client.errors import InferfleetError
from inferfleet.client.operations import ask
from inferfleet.model.api.keys import KeyName, KeyPolicy, KeySummary
from inferfleet.model.base import Json, Written, problems
from inferfleet.router.table import key_hash

# Scanners for leaked secrets find keys by a prefix.
PREFIX = "ifk_"


class _Named(Written):
    name: KeyName


@dataclass(frozen=True)
class KeyChange:
    unconfirmed: list[str]
    """The regions that did not confirm it in time. Each gets it with its next sweep."""
    required: bool
    """Whether the installation asks callers for keys."""
    key: str = field(default="", repr=False)
    """A new key. It is stored nowhere, so it cannot be shown again."""


def _checked(name: str, policy: Json) -> tuple[str, KeyPolicy]:
    try:
        return _Named.model_validate({"name": name}).name, KeyPolicy.model_validate(policy)
    except ValidationError as invalid:
        raise InferfleetError("; ".join(problems(invalid))) from None


def _change(client: Client, request: Json, key: str = "") -> KeyChange:
    answer = ask(client, request)
    if "refusal" in answer:
        raise InferfleetError(answer["refusal"])
    return KeyChange(answer["unconfirmed"], answer["required"], key)


def create(
    client: Client,
    name: str,
    *,
    models: Iterable[str] = (),
    expires_at: float | None = None,
    requests_per_minute: int | None = None,
    tokens_per_minute: int | None = None,
) -> KeyChange:
    """In `models`, `*` stands for any text. `expires_at` is in seconds since 1970."""
    limits = {"requests_per_minute": requests_per_minute, "tokens_per_minute": tokens_per_minute}
    name, policy = _checked(
        name, {"models": [models] if isinstance(models, str) else list(models), "expires_at": expires_at} | limits
    )
    if policy.expires_at and policy.expires_at <= time.time():
        raise InferfleetError("expires_at: is in the past")
    key = PREFIX + secrets.token_hex(32)
    record = {"hash": key_hash(key), "hint": key[-4:], "policy": policy.model_dump(mode="json")}
    return _change(client, {"create_key": name, "key": record}, key)


def revoke(client: Client, name: str) -> KeyChange:
    return _change(client, {"revoke_key": _checked(name, {})[0]})


def keys(client: Client) -> list[KeySummary]:
    return [KeySummary.model_validate(one) for one in ask(client, {"list_keys": True})["keys"]]
