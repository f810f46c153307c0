"""Pod addresses. They exist only in this table, unless the sandbox has a network namespace to itself."""

import asyncio
import itertools
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any, cast

from aiohttp import web

from inferfleet_sandbox.plan import LOOPBACK
from inferfleet_sandbox.standins import extension
from inferfleet_sandbox.standins.server import Server, Target

KUBELET = f"{LOOPBACK}:10250".encode()
SERVING: dict[str, Any] = {"access_log": None, "handler_cancellation": True, "max_field_size": 1 << 16}


def hang_up(request: web.BaseRequest) -> web.Response:
    """Drop the connection, as a process that died would. The response is never sent."""
    if request.transport:
        request.transport.abort()
    return web.Response(status=502)


class Listener:
    """One model server's presence at its pod's address."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.sockets: list[asyncio.Server] = []
        self._servers: dict[int, web.Server] = {}
        self._busy: set[web.RequestHandler] = set()

    def http(self, port: int) -> web.Server:
        if port not in self._servers:
            self._servers[port] = web.Server(partial(self._handle, port), **SERVING)
        return self._servers[port]

    async def _handle(self, port: int, request: web.BaseRequest) -> web.StreamResponse:
        self._busy.add(request.protocol)
        try:
            return await self.server.answer(request, Target(port, request.rel_url.raw_path))
        except ConnectionError:
            return hang_up(request)
        finally:
            self._busy.discard(request.protocol)

    def close(self) -> None:
        for listening in self.sockets:
            listening.close()
        for connection in (one for server in self._servers.values() for one in server.connections):
            # `close` ends a connection after its response, but would leave an idle one open and deaf.
            if connection in self._busy:
                connection.close()
            else:
                connection.force_close()


class Network:
    def __init__(self, pod_range: IPv4Network, real: bool) -> None:
        self._real = real
        self._addresses = (str(address) for _ in itertools.count() for address in pod_range.hosts())
        self._leased: set[str] = set()
        self._listeners: dict[str, Listener] = {}
        self.kubelet: Callable[[asyncio.Transport], None] = lambda transport: transport.close()
        """Takes over a connection that the API server makes to a node."""

    def lease(self) -> str:
        address = next(address for address in self._addresses if address not in self._leased)
        self._leased.add(address)
        return address

    def release(self, address: str) -> None:
        self._leased.discard(address)

    async def open(self, address: str, server: Server) -> None:
        self._listeners[address] = listener = Listener(server)
        for port in server.program.ports if self._real else ():
            listener.sockets.append(await asyncio.get_running_loop().create_server(listener.http(port), address, port))

    def close(self, address: str) -> None:
        """Take no more requests. Those in flight go on."""
        if listener := self._listeners.pop(address, None):
            listener.close()

    def find(self, address: str, port: int | None) -> Listener | None:
        listener = self._listeners.get(address)
        return listener if listener and port in listener.server.program.ports else None

    def in_flight(self, address: str) -> int:
        return listener.server.in_flight if (listener := self._listeners.get(address)) else 0

    async def accept_tunnels(self, path: Path, port: int, http: web.Server, tls: ssl.SSLContext) -> asyncio.Server:
        """The API server dials `path`, and pods' scripts dial `port`. `http` and `tls` are the extension's."""
        loop = asyncio.get_running_loop()
        handshakes: set[asyncio.Task[None]] = set()

        async def shake_hands(connection: socket.socket) -> None:
            with suppress(OSError):
                await loop.connect_accepted_socket(http, connection, ssl=tls)

        def extend(connection: socket.socket) -> None:
            handshakes.add(task := loop.create_task(shake_hands(connection)))
            task.add_done_callback(handshakes.discard)

        await loop.create_server(lambda: Tunnel(self.find, extend, self.kubelet), LOOPBACK, port)
        return await loop.create_unix_server(lambda: Tunnel(self.find, extend, self.kubelet), path)


class Tunnel(asyncio.Protocol):
    """The API server's dial: an HTTP CONNECT, after which the connection is a model server's or the extension's."""

    def __init__(
        self,
        find: Callable[[str, int], Listener | None],
        extend: Callable[[socket.socket], None],
        kubelet: Callable[[asyncio.Transport], None],
    ) -> None:
        self._find, self._extend, self._kubelet = find, extend, kubelet
        self._head = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._head += data
        if not self._head.endswith(b"\r\n\r\n"):
            return
        address, _, port = self._head.split()[1].decode().rpartition(":")
        if (address, int(port)) == (extension.HOST, extension.PORT):
            self._transport.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self._extend(self._transport.get_extra_info("socket").dup())
            self._transport.close()
        elif self._head.split()[1] == KUBELET:
            self._transport.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self._kubelet(self._transport)
        elif listener := self._find(address, int(port)):
            self._transport.write(b"HTTP/1.1 200 OK\r\n\r\n")
            protocol = listener.http(int(port))()
            self._transport.set_protocol(protocol)
            protocol.connection_made(self._transport)
        else:
            self._transport.write(b"HTTP/1.1 503 connection refused\r\nContent-Length: 0\r\n\r\n")
            self._transport.close()
