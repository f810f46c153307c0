"""Who may call, which models, and how much."""

import math
import re
import time

from inferfleet.router.errors import RefusedError, quoted
from inferfleet.router.table import Key, key_hash


class Allowance:
    """A token bucket that holds one minute's worth. It may go into debt, since an answer's length is known late."""

    __slots__ = ("_at", "left", "per_minute")

    def __init__(self, per_minute: int) -> None:
        self.per_minute, self.left, self._at = per_minute, float(per_minute), time.monotonic()

    def spend(self, amount: float) -> None:
        now = time.monotonic()
        refilled = min(self.left + (now - self._at) * self.per_minute / 60, self.per_minute)
        self.left, self._at = min(refilled - amount, self.per_minute), now

    def seconds_until_available(self) -> float:
        self.spend(0)
        return max(1 - self.left, 0) * 60 / self.per_minute


class Caller:
    """The holder of one key."""

    __slots__ = ("_models", "key", "requests", "tokens")

    def __init__(self, key: Key) -> None:
        self.key = key
        patterns = "|".join(".*".join(map(re.escape, pattern.split("*"))) for pattern in key.models)
        self._models = re.compile(patterns) if patterns else None
        self.requests = Allowance(key.requests_per_minute) if key.requests_per_minute else None
        self.tokens = Allowance(key.tokens_per_minute) if key.tokens_per_minute else None

    @property
    def limited(self) -> bool:
        return self.requests is not None or self.tokens is not None

    @property
    def requests_left(self) -> float:
        return self.requests.left if self.requests else math.inf

    def may_use(self, model: str) -> bool:
        return self._models is None or (len(model) <= 200 and self._models.fullmatch(model) is not None)

    def check_models(self, names: list[str]) -> None:
        if self._models and not any(map(self.may_use, names)):
            raise RefusedError(403, "model_not_allowed", f"This key may not use {quoted(names[0])}.", param="model")

    def check_limits(self) -> None:
        for what, allowance in (("requests", self.requests), ("tokens", self.tokens)):
            if allowance and (wait := allowance.seconds_until_available()):
                message = f"This key is limited to {allowance.per_minute:,} {what} a minute."
                raise RefusedError(429, "rate_limit_exceeded", message, retry_after=wait)

    def spend(self, requests: float, tokens: float) -> None:
        """A negative amount gives back what was reserved."""
        if self.requests:
            self.requests.spend(requests)
        if self.tokens:
            self.tokens.spend(tokens)


# Where the gateway authenticates, every request is this caller's.
ANYONE = Caller(Key(name="", hash="", changed_at=0))


class Keyring:
    def __init__(self) -> None:
        self.by_name: dict[str, Caller] = {}
        self._by_hash: dict[str, Caller] = {}

    def update(self, name: str, key: Key | None) -> None:
        if (old := self.by_name.get(name)) and old.key == key:
            return
        if old:
            del self.by_name[name]
            self._by_hash.pop(old.key.hash, None)
        if key and not key.revoked:
            self.by_name[name] = self._by_hash[key.hash] = Caller(key)

    def identify(self, authorization: str | None, api_key: str | None) -> Caller:
        """Takes `Authorization: Bearer KEY`, or `x-api-key: KEY` as Anthropic's SDKs send it."""
        scheme, _, given = (authorization or "").partition(" ")
        given = (given if scheme.lower() == "bearer" else api_key or "").strip()
        if not given:
            raise RefusedError(401, "missing_api_key", "Send an API key as `Authorization: Bearer KEY`.")
        caller = self._by_hash.get(key_hash(given))
        if caller is None:
            raise RefusedError(401, "invalid_api_key", "The API key is unknown, or has been revoked.")
        if caller.key.expires_at is not None and time.time() >= caller.key.expires_at:
            raise RefusedError(401, "expired_api_key", "The API key has expired.")
        return caller
