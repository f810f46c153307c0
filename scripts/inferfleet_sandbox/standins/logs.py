"""Containers' logs, and the kubelet's port that the API server reads them from."""

import asyncio
import ssl
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Protocol

from aiohttp import web

from inferfleet.model.base import Json
from inferfleet_sandbox.plan import Site

KEPT_LINES = 1000


class Log:
    """Of one run of a container."""

    def __init__(self) -> None:
        self.lines: deque[str] = deque(maxlen=KEPT_LINES)
        self.followers: list[asyncio.Queue[str | None]] = []
        self.ended = False

    def write(self, line: str, last: bool = False) -> None:
        self.lines.append(line)
        self.ended |= last
        for follower in self.followers:
            follower.put_nowait(line)
            if last:
                follower.put_nowait(None)


class Logging(Protocol):
    state: Json

    def log(self, previous: bool) -> Log | None: ...


class LogServer:
    def __init__(
        self, site: Site, containers: Callable[[str, str], Mapping[str, Logging]], tasks: asyncio.TaskGroup
    ) -> None:
        self._containers, self._tasks = containers, tasks
        self._http = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(site.certificate_file, site.key_file)

    def accept(self, tunnel: asyncio.Transport) -> None:
        # asyncio can start TLS for a new protocol only on a socket that no transport has.
        socket = tunnel.get_extra_info("socket").dup()
        tunnel.abort()

        async def shake_hands() -> None:
            with suppress(OSError):
                await asyncio.get_running_loop().connect_accepted_socket(self._http, socket, ssl=self._tls)

        self._tasks.create_task(shake_hands())

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        match request.path.split("/"):
            case ["", "containerLogs", namespace, pod, name] if name in (found := self._containers(namespace, pod)):
                container = found[name]
            case _:
                return web.Response(status=404, text=f"the sandbox's kubelet has nothing at {request.path}")
        previous = request.query.get("previous") == "true"
        if log := container.log(previous):
            return await _send(request, log)
        if previous:
            return web.Response(status=400, text=f'previous terminated container "{name}" in pod "{pod}" not found')
        reason = container.state["waiting"]["reason"]
        return web.Response(status=400, text=f'container "{name}" in pod "{pod}" is waiting to start: {reason}')


async def _send(request: web.BaseRequest, log: Log) -> web.StreamResponse:
    lines = list(log.lines)
    pending: asyncio.Queue[str | None] = asyncio.Queue()
    for old in lines[max(len(lines) - int(request.query.get("tailLines", KEPT_LINES)), 0) :]:
        pending.put_nowait(old)
    if log.ended or request.query.get("follow") != "true":
        pending.put_nowait(None)
    log.followers.append(pending)
    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    try:
        with suppress(ConnectionError):
            await response.prepare(request)
            while (line := await pending.get()) is not None:
                await response.write(f"{line}\n".encode())
    finally:
        log.followers.remove(pending)
    return response
