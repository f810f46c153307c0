"""The router pods of a cluster tell each other what they have sent where, so that they choose and limit as one.

Each reads a stream of lines from every other. It proves that it is a router pod by its UID, which only readers of the
router's namespace can know. A router pod that hears nothing goes on by itself.
"""

import asyncio
import time
from contextlib import suppress

import aiohttp
import orjson
from aiohttp import web

from inferfleet.router.api import UNREACHABLE, Json
from inferfleet.router.fleet import Fleet
from inferfleet.router.pod import Pod
from inferfleet.router.pool import Pool

PATH = "/news"
HEARTBEAT_SECONDS, SILENCE_SECONDS, RECONNECT_SECONDS = 0.5, 2, 0.25
# A sibling that falls this many messages behind is dropped, and starts again.
MOST_UNSENT = 1000
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=1, sock_read=SILENCE_SECONDS)


class Siblings:
    def __init__(self, own_uid: str, fleet: Fleet, session: aiohttp.ClientSession, port: int) -> None:
        self._own_uid, self._fleet, self._session, self._port = own_uid, fleet, session, port
        self._following: dict[str, asyncio.Task[None]] = {}

    def update(self, uid: str, host: str | None) -> None:
        if host and uid != self._own_uid and uid not in self._following:
            self._following[uid] = asyncio.create_task(self._follow(uid, host))
        elif not host and uid in self._following:
            self._following.pop(uid).cancel()

    async def beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._fleet.news.due(urgent=True)

    def close(self) -> None:
        for uid in list(self._following):
            self.update(uid, None)

    async def tell(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self._following:
            return web.Response(status=403)
        fleet, lines = self._fleet, asyncio.Queue[bytes]()
        lines.put_nowait(fleet.news.message((pod for pod in fleet.pods.values() if pod.ongoing), fleet.news.waiting))

        def listen(line: bytes) -> None:
            lines.put_nowait(line)
            if lines.qsize() > MOST_UNSENT and request.transport:
                request.transport.abort()

        fleet.news.listeners.add(listen)
        response = web.StreamResponse()
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                while True:
                    await response.write(await lines.get())
            return response
        finally:
            fleet.news.listeners.discard(listen)

    async def _follow(self, uid: str, host: str) -> None:
        url, headers = f"http://{host}:{self._port}{PATH}", {"Authorization": f"Bearer {self._own_uid}"}
        while True:
            pods, pools = set[Pod](), set[Pool]()
            try:
                async with self._session.get(url, headers=headers, timeout=_TIMEOUT, raise_for_status=True) as stream:
                    rest = b""
                    async for chunk in stream.content.iter_any():
                        *lines, rest = (rest + chunk).split(b"\n")
                        for line in lines:
                            self._take(uid, orjson.loads(line), pods, pools)
            except UNREACHABLE:
                pass
            finally:
                self._fleet.news.heard.pop(uid, None)
                nothing = {
                    "loads": {pod.name: (0, 0) for pod in pods},
                    "queues": [(pool.endpoint, pool.revision, 0, 0) for pool in pools],
                }
                self._take(uid, nothing, pods, pools)
            await asyncio.sleep(RECONNECT_SECONDS)

    def _take(self, uid: str, news: Json, pods: set[Pod], pools: set[Pool]) -> None:
        """`pods` and `pools` collect where the sibling has requests, which are forgotten if it falls silent."""
        fleet, now = self._fleet, time.monotonic()
        if "clock" in news:
            fleet.news.hear(uid, news["clock"], asks=news.get("asks", False))
        for name, hashes, uncached in news.get("prompts", ()):
            if pod := fleet.pods.get(name):
                pod.cache.add(hashes, uncached)
        for name, (ongoing, prefill) in news["loads"].items():
            if pod := fleet.pods.get(name):
                pod.report(uid, ongoing, prefill, now)
                (pods.add if ongoing else pods.discard)(pod)
        for name, revision, waiting, ticket in news["queues"]:
            if (endpoint := fleet.endpoints.get(name)) and (pool := endpoint.pools.get(revision)):
                pool.reported.pop(uid, None)
                pool.reported.update({uid: (waiting, ticket)} if waiting else {})
                (pools.add if waiting else pools.discard)(pool)
        for name, (requests, tokens) in news.get("spent", {}).items():
            if caller := fleet.keys.by_name.get(name):
                caller.spend(requests, tokens)
        for pool in list(fleet.news.waiting):
            pool.advance()
