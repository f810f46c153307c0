"""One JSON object a line. No caller passes a prompt, an answer, a header or a query to it."""

import sys
import time
import traceback
from typing import Any

import orjson


def log(message: str, **facts: Any) -> None:
    sys.stdout.buffer.write(orjson.dumps({"time": round(time.time(), 3), "message": message, **facts}) + b"\n")
    sys.stdout.buffer.flush()


def log_fault(message: str, error: BaseException) -> None:
    """An exception's text may quote a request, so only its type and place are written."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    log(message, error=type(error).__name__, at=[f"{one.filename.rpartition('/')[2]}:{one.lineno}" for one in frames])
