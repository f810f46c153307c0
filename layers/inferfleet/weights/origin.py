"""Where bytes come from, and how a broken transfer goes on."""

import random
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Protocol, TypeVar

from .deadline import Deadline
from .errors import WeightsCode, WeightsError
from .manifest import File

PIECE = 1 << 19
ATTEMPTS = 5
FIRST_PAUSE_SECONDS = 0.2
CONNECT_SECONDS = 5
READ_SECONDS = 20

Result = TypeVar("Result")


class Origin(Protocol):
    def read(self, file: File, start: int, end: int) -> Generator[bytes, None, None]:
        """One attempt at the bytes from `start` up to `end`. Raises only WeightsError."""


def require_range(file: File, start: int, end: int, content_range: str | None, length: int | None) -> None:
    """Checks the range that was sent, since wrong bytes would go unnoticed in a file with no checksum."""
    total = content_range.rpartition("/")[2] if content_range else str(length)
    if total.isdecimal() and int(total) != file.size:
        raise WeightsError(
            WeightsCode.SOURCE_CHANGED, f"{file.name} has {total} bytes, and was pinned with {file.size}"
        )
    if not (content_range or f"bytes 0-{file.size - 1}/").startswith(f"bytes {start}-{end - 1}/"):
        raise WeightsError(
            WeightsCode.UNAVAILABLE, f"the server did not send the range of {file.name} that was asked for"
        )


def _pause(error: WeightsError, failures: int, deadline: Deadline) -> None:
    if not error.rule.retryable or error.code is WeightsCode.MISS or failures >= ATTEMPTS:
        raise error
    pause = max(error.retry_after, FIRST_PAUSE_SECONDS * 2 ** (failures - 1) * random.uniform(0.5, 1))
    if pause >= deadline.left:
        raise error
    deadline.sleep(pause)


def with_retries(attempt: Callable[[], Result], deadline: Deadline) -> Result:
    failures = 0
    while True:
        deadline.check("asking the source")
        try:
            return attempt()
        except WeightsError as error:
            failures += 1
            _pause(error, failures, deadline)


def stream(origin: Origin, file: File, start: int, end: int, deadline: Deadline) -> Iterator[bytes]:
    """Exactly the bytes asked for. A transfer that breaks continues where it stopped."""
    failures = 0
    while start < end:
        deadline.check(f"downloading {file.name}")
        try:
            with closing(origin.read(file, start, end)) as pieces:
                for piece in pieces:
                    if start + len(piece) > end:
                        raise WeightsError(WeightsCode.SOURCE_CHANGED, f"{file.name} is longer than when it was pinned")
                    start, failures = start + len(piece), 0
                    yield piece
                    deadline.check(f"downloading {file.name}")
            if start < end:
                raise WeightsError(WeightsCode.UNAVAILABLE, f"the transfer of {file.name} ended early")
        except WeightsError as error:
            failures += 1
            _pause(error, failures, deadline)
