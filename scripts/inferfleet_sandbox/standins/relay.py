"""A pod's real process, as the pod network and the kubelet's probes reach it: through a Unix socket for each port."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import aiohttp
from aiohttp import web
from yarl import URL

from inferfleet.model.base import Json
from inferfleet_sandbox.standins.program import Program, port_number
from inferfleet_sandbox.standins.server import Server, Target

_PER_HOP = {"connection", "content-encoding", "expect", "host", "keep-alive", "transfer-encoding"}
_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class Relay(Server):
    def __init__(self, pod: str, program: Program, socket_of: Callable[[int], Path], *, signs: bool) -> None:
        """With `signs`, its answers say which pod gave them. A proxy's must say which pod it had them from."""
        super().__init__(pod, program)
        self._socket_of, self.headers = socket_of, self.headers if signs else {}
        self._sessions: dict[int, aiohttp.ClientSession] = {}

    def _session(self, port: int) -> aiohttp.ClientSession:
        if port not in self._sessions:
            self._sessions[port] = aiohttp.ClientSession(
                connector=aiohttp.UnixConnector(str(self._socket_of(port)), limit=0, keepalive_timeout=2),
                timeout=aiohttp.ClientTimeout(),
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                skip_auto_headers=("Accept-Encoding", "Content-Type"),
            )
        return self._sessions[port]

    def abort(self) -> None:
        super().abort()
        self._closing = asyncio.gather(*(session.close() for session in self._sessions.values()))

    async def answer(self, request: web.BaseRequest, target: Target) -> web.StreamResponse:
        sent = {name: value for name, value in request.headers.items() if name.lower() not in _PER_HOP}
        # aiohttp has decompressed such a body, so its length is no longer known.
        sent = {
            n: v for n, v in sent.items() if n.lower() != "content-length" or "Content-Encoding" not in request.headers
        }
        query = request.raw_path.partition("?")
        url = URL(f"http://pod{target.path}{query[1]}{query[2]}", encoded=True)
        try:
            async with self._in_flight():
                if request.headers.get("Upgrade", "").lower() == "websocket":
                    return await self._upgraded(request, url, sent, target.port)
                data, session = request.content if request.body_exists else None, self._session(target.port)
                async with session.request(
                    request.method, url, headers=sent, data=data, allow_redirects=False
                ) as theirs:
                    kept = {name: value for name, value in theirs.headers.items() if name.lower() not in _PER_HOP}
                    response = web.StreamResponse(status=theirs.status, headers=kept | self.headers)
                    await response.prepare(request)
                    async for chunk in theirs.content.iter_any():
                        await response.write(chunk)
                    await response.write_eof()
                    return response
        except (aiohttp.ClientError, RuntimeError) as error:
            raise ConnectionAbortedError from error

    async def _upgraded(
        self, request: web.BaseRequest, url: URL, sent: dict[str, str], port: int
    ) -> web.StreamResponse:
        offered = [name.strip() for name in request.headers.get("Sec-WebSocket-Protocol", "").split(",") if name]
        sent = {name: value for name, value in sent.items() if not name.lower().startswith("sec-websocket")}
        try:
            theirs = await self._session(port).ws_connect(url, headers=sent, protocols=offered, max_msg_size=0)
        except aiohttp.WSServerHandshakeError as refusal:
            return web.Response(status=refusal.status)
        ours = web.WebSocketResponse(protocols=[theirs.protocol] if theirs.protocol else [], max_msg_size=0)

        async def pump(source: _Socket, sink: _Socket) -> None:
            async for message in source:
                if message.type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
                    await (sink.send_str if isinstance(message.data, str) else sink.send_bytes)(message.data)
            await sink.close(code=source.close_code or aiohttp.WSCloseCode.OK)

        async with theirs:
            await ours.prepare(request)
            await asyncio.gather(pump(ours, theirs), pump(theirs, ours))
        return ours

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
            if (port := port_number(container, get["port"])) in self.program.ports:
                timeout = aiohttp.ClientTimeout(total=probe["timeoutSeconds"])
                async with self._session(port).get(f"http://pod{get['path']}", timeout=timeout) as response:
                    return response.status < 400
        return False
