"""What can go wrong with weights, and the one table that says what a pod does next."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

# Messages are cut so that several fit in a container's termination message of 4096 bytes.
LONGEST_MESSAGE = 300


class Mode(StrEnum):
    PREFERRED = "preferred"
    REQUIRED = "required"
    DISABLED = "disabled"


class Step(StrEnum):
    USE = "use"
    TRY_MIRROR = "try the mirror"
    PRODUCE = "produce"
    QUARANTINE = "quarantine, then produce"
    NEXT_CACHE = "try the next cache"
    FALL_BACK = "fall back"
    FAIL = "fail the start"


class WeightsCode(StrEnum):
    INVALID_OPTIONS = "WEIGHTS_INVALID_OPTIONS"
    MISS = "WEIGHTS_MISS"
    CACHE_UNUSABLE = "WEIGHTS_CACHE_UNUSABLE"
    CORRUPT_MANIFEST = "WEIGHTS_CORRUPT_MANIFEST"
    INCOMPATIBLE_MANIFEST = "WEIGHTS_INCOMPATIBLE_MANIFEST"
    CORRUPT_ENTRY = "WEIGHTS_CORRUPT_ENTRY"
    IDENTITY_COLLISION = "WEIGHTS_IDENTITY_COLLISION"
    NOT_FOUND = "WEIGHTS_NOT_FOUND"
    ACCESS_DENIED = "WEIGHTS_ACCESS_DENIED"
    GATED = "WEIGHTS_GATED"
    SOURCE_CHANGED = "WEIGHTS_SOURCE_CHANGED"
    TIMEOUT = "WEIGHTS_TIMEOUT"
    UNAVAILABLE = "WEIGHTS_UNAVAILABLE"
    CHECKSUM_MISMATCH = "WEIGHTS_CHECKSUM_MISMATCH"
    BUILD_TIMEOUT = "WEIGHTS_BUILD_TIMEOUT"
    INTERNAL_ERROR = "WEIGHTS_INTERNAL_ERROR"
    TOO_LARGE = "WEIGHTS_TOO_LARGE"
    STORE_LIMIT = "WEIGHTS_STORE_LIMIT"
    NO_SPACE = "WEIGHTS_NO_SPACE"
    ACTIVE_LEASE = "WEIGHTS_ACTIVE_LEASE"
    PUBLICATION_FAILED = "WEIGHTS_PUBLICATION_FAILED"
    QUARANTINE_FAILED = "WEIGHTS_QUARANTINE_FAILED"
    HANDOVER_FAILED = "WEIGHTS_HANDOVER_FAILED"


@dataclass(frozen=True)
class Rule:
    stage: str
    meaning: str
    last: Step
    """The step when no other copy is left. NEXT_CACHE ends as FALL_BACK, which only the mode `preferred` allows."""
    in_cache: Step | None = None
    """The step if the error came from checking the cached copy."""
    in_mirror: Step | None = None
    """The step if the error came from reading the mirror."""

    @property
    def retryable(self) -> bool:
        return self.last is not Step.FAIL


_FAIL, _BACK, _NEXT = Step.FAIL, Step.FALL_BACK, Step.NEXT_CACHE
_SET_ASIDE, _PRODUCE = Step.QUARANTINE, Step.PRODUCE

RULES = {
    WeightsCode.INVALID_OPTIONS: Rule("configuration", "An option, the source or the token is malformed.", _FAIL),
    WeightsCode.MISS: Rule("lookup", "No cache or mirror has the weights.", _BACK, Step.TRY_MIRROR, _PRODUCE),
    WeightsCode.CACHE_UNUSABLE: Rule("lookup", "The cache cannot be read, written or locked.", _NEXT),
    WeightsCode.CORRUPT_MANIFEST: Rule("validation", "A manifest is malformed or unsafe.", _FAIL, _SET_ASIDE, _PRODUCE),
    WeightsCode.INCOMPATIBLE_MANIFEST: Rule(
        "validation", "A manifest has another format.", _FAIL, _SET_ASIDE, _PRODUCE
    ),
    WeightsCode.CORRUPT_ENTRY: Rule(
        "validation", "A stored copy differs from its manifest.", _BACK, _SET_ASIDE, _PRODUCE
    ),
    WeightsCode.IDENTITY_COLLISION: Rule(
        "validation", "Other weights are stored under this identity.", _FAIL, None, _PRODUCE
    ),
    WeightsCode.NOT_FOUND: Rule("remote", "The source, its revision or a file does not exist.", _FAIL, None, _PRODUCE),
    WeightsCode.ACCESS_DENIED: Rule("remote", "The credentials may not read the source.", _FAIL, None, _PRODUCE),
    WeightsCode.GATED: Rule("remote", "The model needs a token that has been granted access.", _FAIL),
    WeightsCode.SOURCE_CHANGED: Rule("remote", "The source no longer has the pinned bytes.", _FAIL, None, _PRODUCE),
    WeightsCode.TIMEOUT: Rule("remote", "The source does not answer in time.", _BACK, None, _PRODUCE),
    WeightsCode.UNAVAILABLE: Rule("remote", "The source is unreachable, failing or throttling.", _BACK, None, _PRODUCE),
    WeightsCode.CHECKSUM_MISMATCH: Rule("production", "A download failed its checksum.", _FAIL, None, _PRODUCE),
    WeightsCode.BUILD_TIMEOUT: Rule("production", "The download, or the wait for another pod's, took too long.", _BACK),
    WeightsCode.INTERNAL_ERROR: Rule("production", "A fault in the weight runtime; its log has the place.", _BACK),
    WeightsCode.TOO_LARGE: Rule("capacity", "The model has more bytes or files than allowed.", _FAIL),
    WeightsCode.STORE_LIMIT: Rule("capacity", "The cache's size limit leaves no room, even after eviction.", _NEXT),
    WeightsCode.NO_SPACE: Rule("capacity", "The disk has no room, even after eviction.", _NEXT),
    WeightsCode.ACTIVE_LEASE: Rule("lifecycle", "A pod is using the entry, so it cannot be removed.", _NEXT),
    WeightsCode.PUBLICATION_FAILED: Rule("lifecycle", "A verified download could not be put in place.", _NEXT),
    WeightsCode.QUARANTINE_FAILED: Rule("lifecycle", "A corrupt entry could not be set aside.", _NEXT),
    WeightsCode.HANDOVER_FAILED: Rule("canonical loading", "The engine's directory could not be prepared.", _FAIL),
}


class WeightsError(Exception):
    def __init__(self, code: WeightsCode, message: str, retry_after: float = 0) -> None:
        self.code, self.rule, self.retry_after = code, RULES[code], retry_after
        self.message = message if len(message) <= LONGEST_MESSAGE else message[: LONGEST_MESSAGE - 1] + "…"
        super().__init__(self.message)

    def to_json(self) -> dict[str, Any]:
        rule = self.rule
        return {"stage": rule.stage, "code": self.code.value, "retryable": rule.retryable, "message": self.message}


@contextmanager
def on_disk(doing: str, code: WeightsCode = WeightsCode.CACHE_UNUSABLE) -> Iterator[None]:
    """Gives a file system's errors a type. A full disk is the same fault wherever it shows."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise WeightsError(WeightsCode.NO_SPACE if full else code, f"could not {doing}: {error}") from error
