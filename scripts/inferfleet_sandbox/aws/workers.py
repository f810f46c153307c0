"""Runs functions in warm processes, one invocation at a time in each, as Lambda does."""

import io
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from inferfleet.model.base import Json


@dataclass(frozen=True)
class Function:
    """One version of a function. A worker serves only the version that it started with."""

    arn: str
    code: bytes
    layers: tuple[bytes, ...]
    env: dict[str, str]
    timeout: float


class _Nursery:
    """A process that has imported the libraries of some layers, so that a fork of it starts quickly."""

    def __init__(self, layers: list[Path], *, preload: bool) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            runtime = str(Path(__file__).with_name("runtime.py"))
            paths = [str(layer / "python") for layer in reversed(layers)]
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-u", runtime, str(theirs.fileno()), "preload" * preload, *paths],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
            )

    def close(self) -> None:
        """Its workers end with it."""
        self._control.close()
        self._process.communicate()

    def fork(self, descriptor: int) -> None:
        socket.send_fds(self._control, [b"."], [descriptor])


class _Worker:
    def __init__(self, function: Function, nursery: _Nursery, code: Path, log: Path) -> None:
        self.function = function
        self.connection, theirs = Pipe()
        with theirs:
            nursery.fork(theirs.fileno())
            self.pid: int = self.connection.recv()
        self.connection.send(({**function.env, "LAMBDA_TASK_ROOT": str(code)}, str(log)))


class Workers:
    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._idle: dict[str, list[_Worker]] = {}
        self._unpacked: dict[bytes, Path] = {}
        self._nurseries: dict[tuple[bytes, ...], _Nursery] = {}
        self._idle_lock, self._start_lock = threading.Lock(), threading.Lock()

    def invoke(self, function: Function, event: Any, request_id: str, *, cold: bool = False) -> Json:
        """Returns `{"body": result}`, with `"error": True` if the body describes a failure."""
        if not cold:
            return self._run(self._lease(function) or self._start(function), event, request_id, keep=True)
        with self._start_lock:
            layers, code = [self._unpack(layer) for layer in function.layers], self._unpack(function.code)
        with closing(_Nursery(layers, preload=False)) as nursery:
            return self._run(_Worker(function, nursery, code, self._log(function)), event, request_id, keep=False)

    def _run(self, worker: _Worker, event: Any, request_id: str, *, keep: bool) -> Json:
        function = worker.function
        context = {
            "function_name": function.env["AWS_LAMBDA_FUNCTION_NAME"],
            "function_version": "$LATEST",
            "invoked_function_arn": function.arn,
            "memory_limit_in_mb": function.env["AWS_LAMBDA_FUNCTION_MEMORY_SIZE"],
            "aws_request_id": request_id,
            "deadline": time.time() + function.timeout,
        }
        try:
            worker.connection.send((json.dumps(event), context))
            if worker.connection.poll(function.timeout):
                result: Json = json.loads(worker.connection.recv())
                with self._idle_lock:
                    self._idle.setdefault(function.arn, []).extend([worker] if keep else [])
                return result
            with suppress(ProcessLookupError):
                os.kill(worker.pid, signal.SIGKILL)
            kind, message = "Sandbox.Timedout", f"Task timed out after {function.timeout:.2f} seconds"
        except (EOFError, OSError):
            kind, message = "Runtime.ExitError", "Runtime exited without providing a reason"
        worker.connection.close()
        with self._log(function).open("a") as log:
            print(f"{kind}: {message}", file=log)
        return {"error": True, "body": {"errorType": kind, "errorMessage": message}}

    def _lease(self, function: Function) -> _Worker | None:
        with self._idle_lock:
            idle = self._idle.setdefault(function.arn, [])
            while idle:
                worker = idle.pop()
                # An idle worker has nothing to say, so a readable connection means that it has died.
                if worker.function == function and not worker.connection.poll():
                    return worker
                worker.connection.close()
        return None

    def _start(self, function: Function) -> _Worker:
        with self._start_lock:
            if function.layers not in self._nurseries:
                self._nurseries[function.layers] = _Nursery(
                    [self._unpack(layer) for layer in function.layers], preload=True
                )
            return _Worker(function, self._nurseries[function.layers], self._unpack(function.code), self._log(function))

    def _unpack(self, archive: bytes) -> Path:
        if archive not in self._unpacked:
            folder = Path(tempfile.mkdtemp(prefix="lambda-"))
            zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
            self._unpacked[archive] = folder
        return self._unpacked[archive]

    def _log(self, function: Function) -> Path:
        folder = self._logs / function.env["AWS_REGION"]
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{function.env['AWS_LAMBDA_FUNCTION_NAME']}.log"
