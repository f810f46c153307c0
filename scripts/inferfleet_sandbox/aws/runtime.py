"""Lambda's side of a function: loads the handler and serves invocations.

This runs as a script with no site-packages, so a handler can import only what its code and its layers hold. It imports
the slow libraries once, and forks a worker for each socket that it is sent.
"""

import contextlib
import importlib
import json
import os
import signal
import socket
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

PRELOADED = ("boto3", "pydantic.main", "pydantic.fields", "aws_lambda_powertools")


@dataclass(frozen=True)
class Context:
    function_name: str
    function_version: str
    invoked_function_arn: str
    memory_limit_in_mb: str
    aws_request_id: str
    deadline: float

    def get_remaining_time_in_millis(self) -> int:
        return max(0, int((self.deadline - time.time()) * 1000))


def _failure(error: BaseException, kind: str | None = None) -> dict[str, Any]:
    traceback.print_exception(error)
    trace = traceback.format_tb(error.__traceback__)
    return {
        "error": True,
        "body": {"errorType": kind or type(error).__name__, "errorMessage": str(error), "stackTrace": trace},
    }


def _invoke(handler_name: str, event: Any, context: Context) -> str:
    module, _, name = handler_name.rpartition(".")
    try:
        handler = getattr(importlib.import_module(module), name)
    except Exception as error:
        return json.dumps(_failure(error, "Runtime.ImportModuleError" if isinstance(error, ImportError) else None))
    try:
        return json.dumps({"body": handler(event, context)})
    except Exception as error:
        return json.dumps(_failure(error))


def _exit_with_emulator() -> None:
    # Nothing is ever written to stdin; it closes when the emulator ends, even in the middle of an invocation.
    os.read(0, 1)
    os._exit(0)


def _work(emulator: Connection) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    threading.Thread(target=_exit_with_emulator, daemon=True).start()
    emulator.send(os.getpid())
    env, log = emulator.recv()
    os.environ.update(env)
    os.chdir(env["LAMBDA_TASK_ROOT"])
    sys.path.insert(0, env["LAMBDA_TASK_ROOT"])
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    # Whole lines, because the workers of one function share a file.
    sys.stdout = sys.stderr = os.fdopen(descriptor, "w", buffering=1, encoding="utf-8", errors="backslashreplace")
    while True:
        event, context = emulator.recv()
        emulator.send(_invoke(env["_HANDLER"], json.loads(event), Context(**context)))


def main(control: socket.socket, layers: list[str], *, preload: bool) -> None:
    sys.path[:0] = layers
    for module in PRELOADED if preload else ():
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if os.fork() == 0:
            try:
                control.close()
                _work(Connection(descriptors[0]))
            finally:
                os._exit(0)
        os.close(descriptors[0])


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])), sys.argv[3:], preload=bool(sys.argv[2]))
