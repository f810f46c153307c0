"""Serves the page and its data, to that page alone."""

import json
import secrets
import socketserver
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl

from inferfleet_cli.dashboard.sources import Sources

LOOPBACK = "127.0.0.1"
LONGEST_KEY_BYTES = 2048
_MEDIA = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "Allow": "GET",
}


def _static() -> dict[str, tuple[bytes, str]]:
    """Loads the static files by URL path, so that no request's path ever reaches the file system."""
    found = {
        f"/{file.name}": (file.read_bytes(), media)
        for file in (files("inferfleet_cli.dashboard") / "static").iterdir()
        if (media := _MEDIA.get(file.name.rpartition(".")[2]))
    }
    return found | {"/": found["/index.html"]}


class Server(socketserver.ThreadingTCPServer):
    # On Windows the option would let two servers share the port.
    allow_reuse_address = sys.platform != "win32"
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, sources: Sources, port: int) -> None:
        super().__init__((LOOPBACK, port), _Handler)
        self.sources, self.static = sources, _static()
        port = self.server_address[1]
        # Every user of the machine can reach the port, so each path starts with a secret of this run.
        self.root = f"/{secrets.token_urlsafe(24)}"
        self.url = f"http://{LOOPBACK}:{port}{self.root}/"
        self.hosts = {name if port == 80 else f"{name}:{port}" for name in (LOOPBACK, "localhost")}

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def parse_request(self) -> bool:
        """Every method passes here, also those that have no `do_` function."""
        if not super().parse_request():
            return False
        root = self.server.root
        knows_secret = secrets.compare_digest(self.path[: len(root) + 1].encode(), f"{root}/".encode())
        self.path = self.path[len(root) :]
        if not (knows_secret and self._from_our_page()):
            self._refuse(HTTPStatus.FORBIDDEN, "This answers only its own page, at the URL that the command printed.")
        elif self.command != "GET":
            self._refuse(HTTPStatus.METHOD_NOT_ALLOWED, "The dashboard is read-only.")
        else:
            return True
        return False

    def _from_our_page(self) -> bool:
        # Another site can point its own name at 127.0.0.1, and the browser then lets it read the answers.
        hosts = [host.lower() for host in self.headers.get_all("Host", [])]
        if len(hosts) != 1 or hosts[0] not in self.server.hosts:
            return False
        if any(origin != f"http://{hosts[0]}" for origin in self.headers.get_all("Origin", [])):
            return False
        # An image tag sends no Origin, and could still run up reads on the user's account.
        return self.path == "/" or self.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        asked = dict(parse_qsl(query))
        if path in self.server.static:
            self._send(HTTPStatus.OK, *self.server.static[path])
        elif path == "/api/fleet":
            self._send_json(self.server.sources.fleet.answer(asked.get("have")))
        elif path != "/api/endpoint":
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")
        elif 0 < len(asked.get("name", "").encode()) <= LONGEST_KEY_BYTES:
            self._send_json(self.server.sources.endpoint(asked["name"]).answer(asked.get("have")))
        else:
            self._refuse(HTTPStatus.BAD_REQUEST, "That is not an endpoint's name.")

    def _send_json(self, answer: object) -> None:
        self._send(HTTPStatus.OK, json.dumps(answer, separators=(",", ":")).encode(), "application/json")

    def _refuse(self, status: HTTPStatus, why: str) -> None:
        self._send(status, why.encode(), "text/plain")

    def _send(self, status: HTTPStatus, body: bytes, media: str) -> None:
        self.send_response(status)
        for name, value in (
            _HEADERS | {"Content-Type": f"{media}; charset=utf-8", "Content-Length": len(body)}
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged, because a line for each poll would bury the URL."""
