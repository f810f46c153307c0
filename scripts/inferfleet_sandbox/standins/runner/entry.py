"""Runs a container's script: `entry.py MESSAGE_PATH MESSAGE_FILE ACCOUNT PODS TUNNEL_PORT SOCKETS SCRIPT ARGUMENT…`.

A program knows its terminationMessagePath and its service account's folder without being told, so no rewriting of
arguments can move them. Left alone, the program would find no such files, or this machine's own. Pod addresses do not
exist on this machine either, so a connection to one goes through the stand-ins' tunnel, and a port that the program
listens on becomes a Unix socket.
"""

import asyncio
import builtins
import io
import ipaddress
import os
import runpy
import socket
import sys
from collections.abc import Callable
from typing import Any

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


def _diverted(function: Callable[..., Any], places: dict[str, str]) -> Callable[..., Any]:
    def call(path: Any, *arguments: Any, **options: Any) -> Any:
        named = os.fspath(path) if isinstance(path, str | os.PathLike) else None
        return function(places.get(named, path) if isinstance(named, str) else path, *arguments, **options)

    return call


class _Network:
    def __init__(self, pods: ipaddress.IPv4Network, tunnel_port: int, sockets: str) -> None:
        self._pods, self._tunnel, self._sockets = pods, ("127.0.0.1", tunnel_port), sockets

    def _dial(self, connection: socket.socket, address: Any) -> bytes | None:
        """What to say to the tunnel, if the address is a pod's."""
        host = address[0] if connection.family == socket.AF_INET else ""
        is_pod = host.replace(".", "").isdecimal() and ipaddress.ip_address(host) in self._pods
        return f"CONNECT {host}:{address[1]} HTTP/1.1\r\n\r\n".encode() if is_pod else None

    def divert_sockets(self) -> None:
        connect = socket.socket.connect

        def connecting(connection: socket.socket, address: Any) -> None:
            if (dial := self._dial(connection, address)) is None:
                return connect(connection, address)
            connect(connection, self._tunnel)
            connection.sendall(dial)
            return _expect_success(connection.recv(1024))

        socket.socket.connect = connecting  # type: ignore[method-assign, assignment]

    def divert_event_loops(self) -> None:
        """uvloop makes its own system calls, so each loop that a runner makes is diverted by itself."""
        initialize = asyncio.Runner.__init__

        def initializing(runner: asyncio.Runner, *, debug: bool | None = None, loop_factory: Any = None) -> None:
            initialize(
                runner, debug=debug, loop_factory=lambda: self._diverted((loop_factory or asyncio.new_event_loop)())
            )

        asyncio.Runner.__init__ = initializing  # type: ignore[method-assign, assignment]

    def _diverted(self, loop: Any) -> Any:
        connect = loop.sock_connect

        async def connecting(connection: socket.socket, address: Any) -> None:
            dial = self._dial(connection, address)
            await connect(connection, self._tunnel if dial else address)
            if dial:
                await loop.sock_sendall(connection, dial)
                _expect_success(await loop.sock_recv(connection, 1024))

        def listening(protocol: Any, host: str, port: int, **options: Any) -> Any:
            return loop.create_unix_server(protocol, f"{self._sockets}.{port}", **options)

        loop.sock_connect, loop.create_server = connecting, listening
        return loop


def _expect_success(answer: bytes) -> None:
    if b" 200 " not in answer:
        raise ConnectionRefusedError(111, "Connection refused")


if __name__ == "__main__":
    _, message_path, message_file, account, pod_range, tunnel_port, sockets, *sys.argv = sys.argv
    network = _Network(ipaddress.IPv4Network(pod_range), int(tunnel_port), sockets)
    network.divert_sockets()
    network.divert_event_loops()
    places = {message_path: message_file} | {f"{ACCOUNT}/{name}": f"{account}/{name}" for name in ("token", "ca.crt")}
    for module, name in (builtins, "open"), (io, "open"), (os, "open"), (os, "stat"):
        original = getattr(module, name)
        setattr(module, name, diverted := _diverted(original, places))
        # shutil looks in these to choose how it works.
        for abilities in os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks:
            if original in abilities:
                abilities.add(diverted)
    runpy.run_path(sys.argv[0], run_name="__main__")
