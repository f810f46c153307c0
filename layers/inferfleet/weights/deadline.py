"""A limit on time that every wait and every transfer observes."""

import math
import threading
import time

from .errors import WeightsCode, WeightsError


class Deadline:
    def __init__(self, seconds: float = math.inf, code: WeightsCode = WeightsCode.BUILD_TIMEOUT) -> None:
        self._end, self._code, self._cancelled = time.monotonic() + seconds, code, threading.Event()

    @property
    def left(self) -> float:
        return 0 if self._cancelled.is_set() else max(0, self._end - time.monotonic())

    def branch(self) -> "Deadline":
        """Returns a deadline that ends at the same time, but can be cancelled without cancelling this one."""
        return Deadline(self.left, self._code)

    def cancel(self) -> None:
        self._cancelled.set()

    def check(self, doing: str) -> None:
        if not self.left:
            raise WeightsError(self._code, f"ran out of time {doing}")

    def sleep(self, seconds: float) -> None:
        self._cancelled.wait(min(seconds, self.left))
