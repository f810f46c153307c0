"""The router without a cluster: a small stand-in for the API's lists and watches, and what to put in it.

Each pod has a loopback address of its own, as it would have an address in a cluster. Run as a program, this is one
router pod: `python -m inferfleet_bench.router_rig API_URL CONFIG UID HOST PORT ADMIN_PORT`.
"""

import asyncio
import itertools
import os
import random
import socket
import ssl
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import orjson
from aiohttp import web

from inferfleet.router import main, table
from inferfleet.router.api import Access

NAMESPACE, ROUTER_NAMESPACE = "models", "router"
Json = dict[str, Any]


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def config(region: str = "us-east-1", **changes: Any) -> table.Config:
    labels: Json = {"endpoint_label": "endpoint", "revision_label": "revision", "serves_label": "serves"}
    usual: Json = {"require_keys": True, "peers": {}, "queue_url": None, "selector": "ours", "own_selector": "ours"}
    return table.Config(region, ROUTER_NAMESPACE, [NAMESPACE], **labels | usual | changes)


def access(url: str) -> Access:
    return Access(url, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), Path(os.devnull))


class Cluster:
    """Its API serves every object of a collection, whatever the selector."""

    def __init__(self) -> None:
        self._subnet, self._numbers = f"127.{random.randrange(1, 255)}", itertools.count(random.randrange(1, 200) << 8)
        self._objects: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        self._history: list[tuple[str, bytes]] = []
        self._changed = asyncio.Event()
        self.port, self.router_port, self.admin_port, self.api_port = free_ports(4)
        self.api_url = f"http://127.0.0.1:{self.api_port}"
        self.secrets: dict[str, Json] = {}

    def new_host(self) -> str:
        number = next(number for number in self._numbers if number & 255 not in (0, 255))
        return f"{self._subnet}.{number >> 8}.{number & 255}"

    async def start(self) -> None:
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.api_port).start()

    async def stop(self) -> None:
        await self._runner.cleanup()

    def _put(self, collection: str, name: str, content: Json | None, labels: Json | None = None) -> None:
        namespace, version = collection.partition("/")[0], str(len(self._history) + 1)
        metadata = {"name": name, "namespace": namespace, "uid": name, "labels": labels, "resourceVersion": version}
        if content is None:
            self._objects[collection].pop(name, None)
        else:
            self._objects[collection][name] = content | {"metadata": metadata}
        event = {"type": "MODIFIED" if content else "DELETED", "object": (content or {}) | {"metadata": metadata}}
        self._history.append((collection, orjson.dumps(event) + b"\n"))
        self._changed.set()
        self._changed = asyncio.Event()

    def put(self, entry: table.Entry, text: str | None = None, *, gone: bool = False) -> None:
        kind = type(entry).__name__.lower()
        name = f"{kind}-{entry.name if isinstance(entry, table.Key) else entry.endpoint}"
        content = None if gone else {"data": {table.ENTRY_FILE: text or table.dumps(entry)}}
        namespace = NAMESPACE if kind == "route" else ROUTER_NAMESPACE
        self._put(f"{namespace}/configmaps", name, content, {table.ENTRY_LABEL: kind})

    def put_key(self, name: str, **policy: Any) -> str:
        self.put(table.Key(name, table.key_hash(key := f"key-of-{name}"), 0, **policy))
        return key

    def put_route(self, endpoint: str, arms: list[Json] | None = None, **options: Any) -> table.Route:
        """An arm is given by what differs from a stable revision of vLLM."""
        usual: Json = {"revision": "stable", "weight": 100, "port": self.port, "namespace": NAMESPACE, "engine": "vllm"}
        whole: list[Json] = [
            usual | {"proven": "revision" not in one} | one for one in ([{}] if arms is None else arms)
        ]
        made = [table.Arm(**one) for one in whole]
        options = {"path": f"/inference/{endpoint}", "models": [endpoint]} | options
        self.put(route := table.Route(endpoint, len(self._history) + 1, NAMESPACE, arms=made, **options))
        return route

    def put_pod(self, host: str, endpoint: str, revision: str = "stable", *, ready: bool = True) -> None:
        status = {"podIP": host, "conditions": [{"type": "Ready", "status": str(ready)}]}
        self._put(f"{NAMESPACE}/pods", host, {"status": status}, {"endpoint": endpoint, "revision": revision})

    def put_router(self) -> main.Place:
        host = self.new_host()
        self._put(f"{ROUTER_NAMESPACE}/pods", host, {"status": {"podIP": host}})
        return main.Place(host, host, self.router_port, self.admin_port)

    def arguments(self, settings: table.Config, place: main.Place) -> list[str]:
        """What makes a Python interpreter one router pod."""
        return ["-m", __name__, self.api_url, table.dumps(settings), *map(str, place)]

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        collection, query = request.path.removeprefix("/api/v1/namespaces/"), request.query
        if "/secrets/" in collection:
            found = self.secrets.get(collection.rpartition("/")[2])
            return web.json_response(found, status=200 if found else 404)
        if "watch" not in query:
            start, limit = int(query.get("continue", 0)), int(query["limit"])
            items = list(self._objects[collection].values())[start : start + limit]
            metadata = {
                "resourceVersion": str(len(self._history)),
                "continue": str(start + limit) * (len(items) == limit),
            }
            return web.Response(body=orjson.dumps({"items": items, "metadata": metadata}))
        response, seen = web.StreamResponse(), int(query["resourceVersion"])
        await response.prepare(request)
        while True:
            changed, news, seen = self._changed, self._history[seen:], len(self._history)
            await response.write(b"".join(line for where, line in news if where == collection))
            await changed.wait()


if __name__ == "__main__":
    _, url, written, uid, address, port, admin_port = sys.argv
    main.run(table.loads(table.Config, written), access(url), main.Place(uid, address, int(port), int(admin_port)))
