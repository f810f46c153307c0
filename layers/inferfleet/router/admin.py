"""The port that no gateway leads to: readiness, metrics, the status that `survey` reads, and the siblings' news."""

import asyncio
import math
import time
from collections import deque
from dataclasses import asdict

import orjson
from aiohttp import web

from inferfleet.router import siblings
from inferfleet.router.api import Api, Json
from inferfleet.router.endpoint import Endpoint
from inferfleet.router.fleet import Fleet
from inferfleet.router.metrics import Metrics
from inferfleet.router.wake import Waker

# The share of a core in use is sampled this often. It is reported for the last half minute and the last five.
CPU_SECONDS, RECENT_SAMPLES, KEPT_SAMPLES = 10, 3, 30


class Admin:
    def __init__(self, fleet: Fleet, others: siblings.Siblings, metrics: Metrics, waker: Waker, api: Api) -> None:
        self._fleet, self._siblings, self._metrics, self._waker, self._api = fleet, others, metrics, waker, api
        self._started, self._cpu = time.monotonic(), deque[float](maxlen=KEPT_SAMPLES)
        self.ready = False

    async def sample_cpu(self) -> None:
        while True:
            before = time.process_time()
            await asyncio.sleep(CPU_SECONDS)
            self._cpu.append(min((time.process_time() - before) / CPU_SECONDS, 1))

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        match request.path:
            case "/alive":
                return web.Response()
            case "/ready":
                return web.Response(status=200 if self.ready else 503)
            case "/metrics":
                return web.Response(body=self._metrics.text(), headers={"Content-Type": "text/plain; version=0.0.4"})
            case "/status":
                named = request.query.get("endpoints")
                status = self._status(None if named is None else named.split(","))
                return web.Response(body=orjson.dumps(status), content_type="application/json")
            case siblings.PATH:
                return await self._siblings.tell(request)
        return web.Response(status=404)

    def _status(self, names: list[str] | None) -> Json:
        """`decide/cluster/router/status.py` has the meaning of each field."""
        known, recent = self._fleet.endpoints, list(self._cpu)[-RECENT_SAMPLES:]
        chosen = (known[name] for name in names or known if name in known)
        return {
            "uptime_seconds": time.monotonic() - self._started,
            "cpu": sum(recent) / RECENT_SAMPLES,
            "peak_cpu": max(self._cpu, default=0),
            "siblings": len(self._fleet.news.heard),
            "broken_watches": sorted(self._api.broken),
            "wake_failure": self._waker.failure,
            "endpoints": {one.name: self._of(one, one.route.generation) for one in chosen if one.route},
        }

    def _of(self, endpoint: Endpoint, generation: int) -> Json:
        pools, idle = endpoint.pools.values(), time.monotonic() - endpoint.last_request_at
        status = {
            "generation": generation,
            "in_flight": sum(pool.in_flight for pool in pools),
            "queued": sum(pool.waiting for pool in pools),
            "held": endpoint.held,
            "wakes": endpoint.wakes,
            "idle_seconds": idle if math.isfinite(idle) else None,
            "counts": {
                pool.revision: asdict(pool.counts) | {"in_flight": pool.in_flight} for pool in pools if pool.used
            },
        }
        return {name: value for name, value in status.items() if value}
