"""Runs a container's script: `entry.py MESSAGE_PATH MESSAGE_FILE POD_RANGE TUNNEL_PORT SCRIPT ARGUMENT…`.

A program knows its terminationMessagePath without being told, so no rewriting of arguments can move it. Left alone,
the program would find no such file, or make one in this machine's /dev. Pod addresses do not exist on this
machine either, so a connection to one goes through the stand-ins' tunnel.
"""

import builtins
import io
import ipaddress
import os
import runpy
import socket
import sys
from collections.abc import Callable
from typing import Any


def _diverted(function: Callable[..., Any], known: str, actual: str) -> Callable[..., Any]:
    def call(path: Any, *arguments: Any, **options: Any) -> Any:
        meant = isinstance(path, str | os.PathLike) and os.fspath(path) == known
        return function(actual if meant else path, *arguments, **options)

    return call


def _tunnel(pods: ipaddress.IPv4Network, port: int) -> None:
    connect = socket.socket.connect

    def connecting(self: socket.socket, address: Any) -> None:
        host = address[0] if self.family == socket.AF_INET else ""
        if not (host.replace(".", "").isdecimal() and ipaddress.ip_address(host) in pods):
            return connect(self, address)
        connect(self, ("127.0.0.1", port))
        self.sendall(f"CONNECT {host}:{address[1]} HTTP/1.1\r\n\r\n".encode())
        if b" 200 " not in self.recv(1024):
            raise ConnectionRefusedError(111, "Connection refused")
        return None

    socket.socket.connect = connecting  # type: ignore[method-assign, assignment]


if __name__ == "__main__":
    _, known, actual, pod_range, tunnel_port, *sys.argv = sys.argv
    _tunnel(ipaddress.IPv4Network(pod_range), int(tunnel_port))
    for module, name in (builtins, "open"), (io, "open"), (os, "open"), (os, "stat"):
        original = getattr(module, name)
        setattr(module, name, diverted := _diverted(original, known, actual))
        # shutil looks in these to choose how it works.
        for abilities in os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks:
            if original in abilities:
                abilities.add(diverted)
    runpy.run_path(sys.argv[0], run_name="__main__")
