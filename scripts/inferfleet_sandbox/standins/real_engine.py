"""A pod's real vLLM, as the pod network and the kubelet's probes reach it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import aiohttp
from aiohttp import web

from inferfleet.model.base import Json
from inferfleet_sandbox.standins.program import Program, port_number
from inferfleet_sandbox.standins.server import Server

_PER_HOP = {"connection", "content-length", "host", "keep-alive", "transfer-encoding"}


class RealEngine(Server):
    def __init__(self, pod: str, program: Program, socket: Path) -> None:
        super().__init__(pod, program)
        self._socket = socket

    def _session(self, seconds: float | None = None) -> aiohttp.ClientSession:
        connector, timeout = aiohttp.UnixConnector(str(self._socket)), aiohttp.ClientTimeout(total=seconds)
        return aiohttp.ClientSession("http://engine", connector=connector, timeout=timeout, auto_decompress=False)

    async def answer(self, request: web.BaseRequest, path: str) -> web.StreamResponse:
        sent = {name: value for name, value in request.headers.items() if name.lower() not in _PER_HOP}
        try:
            async with (
                self._in_flight(),
                self._session() as session,
                session.request(
                    request.method, path, params=request.query, headers=sent, data=await request.read()
                ) as theirs,
            ):
                kept = {name: value for name, value in theirs.headers.items() if name.lower() not in _PER_HOP}
                response = web.StreamResponse(status=theirs.status, headers=kept | self.headers)
                await response.prepare(request)
                async for chunk in theirs.content.iter_any():
                    await response.write(chunk)
                await response.write_eof()
                return response
        except aiohttp.ClientError as error:
            raise ConnectionAbortedError from error

    async def probe(self, container: Json, report: Callable[[bool, bool], None]) -> str:
        """Runs the probes, and reports whether it has started and is ready. Returns the probe that kills it."""
        if "startupProbe" in container and not await self._until(container, "startupProbe", passing=True, give_up=True):
            return "Startup"
        report(True, "readinessProbe" not in container)

        async def readiness() -> None:
            while "readinessProbe" in container:
                for passing in (True, False):
                    await self._until(container, "readinessProbe", passing=passing)
                    report(True, passing)

        async with asyncio.TaskGroup() as tasks:
            following = tasks.create_task(readiness())
            await (
                self._until(container, "livenessProbe", passing=False)
                if "livenessProbe" in container
                else asyncio.Event().wait()
            )
            following.cancel()
        return "Liveness"

    async def _until(self, container: Json, name: str, *, passing: bool, give_up: bool = False) -> bool:
        """Waits for one success, or for the probe's threshold of failures in a row. Says which of the two came."""
        probe, failures = container[name], 0
        while True:
            failures = 0 if await self._passes(container, probe) else failures + 1
            if (passing and not failures) or ((give_up or not passing) and failures >= probe["failureThreshold"]):
                return not failures
            await asyncio.sleep(probe["periodSeconds"])

    async def _passes(self, container: Json, probe: Json) -> bool:
        """A probe that is not HTTP is taken for one of /health."""
        get = probe.get("httpGet") or {"path": "/health", "port": min(self.program.ports)}
        with suppress(aiohttp.ClientError, TimeoutError):
            async with self._session(probe["timeoutSeconds"]) as session, session.get(get["path"]) as response:
                return response.status < 400 and port_number(container, get["port"]) in self.program.ports
        return False
