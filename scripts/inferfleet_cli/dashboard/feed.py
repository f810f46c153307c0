"""One thing read from AWS: shared by every tab, read only while someone asks, and never waited on for long."""

import hashlib
import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from botocore.exceptions import ClientError, ConnectionError, HTTPClientError

from inferfleet.model.base import Json

WAIT_SECONDS = 1.0
# The SDK's own timeouts and retries can take a minute to give up.
SILENCE_SECONDS = 8.0
LONGEST_BACKOFF_SECONDS = 30.0


@dataclass(frozen=True)
class _Result:
    data: Json
    digest: str
    at: float


def explained(error: Exception) -> str:
    if isinstance(error, ConnectionError | HTTPClientError):
        return f"Cannot reach AWS: {error}"
    if isinstance(error, ClientError):
        return f"AWS refused the read: {error}"
    if type(error).__module__.startswith(("botocore", "inferfleet")):
        return f"Cannot read from AWS: {error}"
    # Another error's text may quote a record, env values and all.
    return f"Cannot make sense of what AWS holds ({type(error).__name__})"


class Feed:
    def __init__(
        self, read: Callable[[], Json], pace: Callable[[Json], float], clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`pace` gives the seconds from a result to the next read."""
        self._read, self._pace, self._clock = read, pace, clock
        self._changed = threading.Condition()
        self._result: _Result | None = None
        self._error: str | None = None
        self._reading_since: float | None = None
        self._due, self._failures = -float("inf"), 0

    def answer(self, have: str | None = None) -> Json:
        """Returns the newest good result and any error since. The data is left out if its digest is `have`."""
        with self._changed:
            if self._reading_since is None and self._clock() >= self._due:
                self._reading_since = self._clock()
                threading.Thread(target=self._refresh, daemon=True).start()
            self._changed.wait_for(lambda: self._reading_since is None, WAIT_SECONDS)
            now, result, error = self._clock(), self._result, self._error
            if not error and self._reading_since is not None and now - self._reading_since >= SILENCE_SECONDS:
                error = f"Cannot reach AWS: no answer for {now - self._reading_since:.0f} s"
            answer: Json = {"error": error, "next_in": max(self._due - now, 0)}
            if result:
                answer |= {"digest": result.digest, "age": now - result.at, "every": self._pace(result.data)}
            if result and result.digest != have:
                answer["data"] = result.data
            return answer

    def _refresh(self) -> None:
        try:
            data = self._read()
            digest = hashlib.sha256(json.dumps(data, allow_nan=False).encode()).hexdigest()[:16]
        except Exception as error:
            with self._changed:
                self._error, self._failures = explained(error), min(self._failures + 1, 10)
                self._rest(min(2.0**self._failures, LONGEST_BACKOFF_SECONDS))
        else:
            with self._changed:
                self._result, self._error, self._failures = _Result(data, digest, self._clock()), None, 0
                self._rest(self._pace(data))

    def _rest(self, seconds: float) -> None:
        self._due, self._reading_since = self._clock() + seconds, None
        self._changed.notify_all()
