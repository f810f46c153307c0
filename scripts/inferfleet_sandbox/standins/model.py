"""The stand-in model server, which every pod runs unless the sandbox has a real engine."""

import asyncio
import json
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cached_property
from urllib.parse import unquote

from aiohttp import BodyPartReader, web
from prometheus_client import generate_latest

from inferfleet.model.base import Json
from inferfleet_sandbox.standins.metrics import Metrics
from inferfleet_sandbox.standins.openai_api import (
    CHAT,
    COMPLETIONS,
    EMBEDDINGS,
    MODELS,
    REALTIME,
    TRANSCRIPTIONS,
    Exchange,
    RefusedError,
    listing,
)
from inferfleet_sandbox.standins.prefill import Prefill
from inferfleet_sandbox.standins.program import Knobs, Program, number
from inferfleet_sandbox.standins.server import Server, Target

Reader = Callable[[str], Awaitable[bytes | Json | None]]
_FAILURE = RefusedError("a simulated failure", 500, "InternalServerError")


def _event(data: Json) -> bytes:
    return f"data: {json.dumps(data)}\n\n".encode()


class ModelServer(Server):
    def __init__(
        self, pod: str, program: Program, knobs: Callable[[], Knobs], read: Reader, say: Callable[[str], None]
    ) -> None:
        super().__init__(pod, program)
        self._knobs, self._read, self._say = knobs, read, say
        self._capacity = max(1, int(knobs().number("SIM_MAX_RUNNING", number(program.flag("--max-num-seqs"), 256))))
        self._slots = asyncio.Semaphore(self._capacity)
        self._prefill = Prefill(
            int(knobs().number("SIM_CACHE_TOKENS")), knobs().number("SIM_PREFILL_TOKENS_PER_SECOND")
        )

    @cached_property
    def _metrics(self) -> Metrics:
        """Built on first use, since many pods of a large fleet never get a request."""
        return Metrics(self.program.names[0])

    async def answer(self, request: web.BaseRequest, target: Target) -> web.StreamResponse:
        knobs, key, path = self._knobs(), self.program.api_key, unquote(target.path)
        if path.startswith("/v1/") and not knobs.on("SIM_NO_API"):
            if key and request.headers.get("Authorization") != f"Bearer {key}":
                return web.json_response({"error": "Unauthorized"}, status=401, headers=self.headers)
            if request.method == "GET" and path == MODELS:
                return web.json_response(listing(self.program), headers=self.headers)
            if path in (CHAT, COMPLETIONS, EMBEDDINGS):
                return await self._counted(request, path, knobs)
            if request.method == "POST" and path == TRANSCRIPTIONS:
                return await self._transcribe(request)
            if path == REALTIME and (socket := web.WebSocketResponse()).can_prepare(request):
                return await self._echo(request, socket)
        if request.method == "GET" and path == "/metrics" and not knobs.on("SIM_NO_METRICS"):
            media = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
            return web.Response(body=generate_latest(self._metrics.registry), headers=self.headers | media)
        if request.method == "GET" and path == "/sim/files":
            return await self._files(request.query.get("path", "/"))
        if request.method == "GET" and path in self.program.health_paths:
            return web.Response(status=503 if knobs.on("SIM_UNREADY") else 200, headers=self.headers)
        return self._error(RefusedError(f"no handler for {request.method} {path}", 404, "NotFoundError"))

    async def _transcribe(self, request: web.BaseRequest) -> web.Response:
        if request.content_type != "multipart/form-data":
            return self._error(RefusedError("the body must be a form"))
        parts = await request.clone(client_max_size=64 << 20).multipart()
        form = {part.name: await part.read() async for part in parts if isinstance(part, BodyPartReader)}
        if (model := form.get("model", b"").decode(errors="replace")) and not self.program.answers_to(model):
            return self._error(RefusedError(f"The model `{model}` does not exist.", 404, "NotFoundError"))
        return web.json_response({"text": f"{len(form.get('file', b''))} bytes of sound"}, headers=self.headers)

    async def _echo(self, request: web.BaseRequest, socket: web.WebSocketResponse) -> web.StreamResponse:
        async with self._in_flight():
            await socket.prepare(request)
            async for message in socket:
                await (socket.send_str if isinstance(message.data, str) else socket.send_bytes)(message.data)
        return socket

    async def _files(self, path: str) -> web.Response:
        found = await self._read(path)
        if found is None:
            return self._error(RefusedError(f"the container's volumes have no {path}", 404, "NotFoundError"))
        if isinstance(found, bytes):
            return web.Response(body=found, headers=self.headers)
        return web.json_response(found, headers=self.headers)

    async def _counted(self, request: web.BaseRequest, path: str, knobs: Knobs) -> web.StreamResponse:
        # As in vLLM, a request whose caller hangs up counts as a 200 that the engine did not finish.
        status = 200
        try:
            async with self._in_flight():
                return await self._infer(request, path, knobs)
        except RefusedError as refused:
            status = refused.status
            return self._error(refused)
        finally:
            self._metrics.http.labels(path, request.method, f"{status // 100}xx").inc()
            self._say(f"{request.method} {path} {status}")

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        metrics = self._metrics
        with metrics.waiting.track_inprogress():
            await self._slots.acquire()
        metrics.cache.inc(1 / self._capacity)
        try:
            with metrics.running.track_inprogress():
                yield
        finally:
            metrics.cache.dec(1 / self._capacity)
            self._slots.release()

    async def _infer(self, request: web.BaseRequest, path: str, knobs: Knobs) -> web.StreamResponse:
        arrived, metrics = time.monotonic(), self._metrics
        if request.method != "POST":
            raise RefusedError("Method Not Allowed", 405, "Method Not Allowed")
        exchange = Exchange(path, await request.content.read(), self.program, knobs)
        if random.random() < knobs.number("SIM_REFUSE_RATE"):
            raise RefusedError("a simulated refusal")
        pace = number(request.headers.get("x-sim-token-ms"), knobs.number("SIM_TOKEN_MS")) / 1000
        async with self._slot():
            exchange.cached_tokens = await self._prefill.read(exchange.prompt)
            await asyncio.sleep(knobs.number("SIM_LATENCY_MS") / 1000)
            if random.random() < knobs.number("SIM_ERROR_RATE"):
                raise _FAILURE.with_traceback(None)
            metrics.first_token.observe(time.monotonic() - arrived)
            if exchange.asked.stream and exchange.tokens:
                breaks = random.random() < knobs.number("SIM_STREAM_ERROR_RATE")
                response = await self._stream(request, exchange, pace, breaks=breaks)
                if breaks:
                    return response
            else:
                await asyncio.sleep(len(exchange.tokens) * pace)
                response = web.json_response(exchange.whole(), headers=self.headers)
        metrics.count_answer(time.monotonic() - arrived, len(exchange.tokens), pace, exchange.finish_reason)
        return response

    async def _stream(
        self, request: web.BaseRequest, exchange: Exchange, pace: float, *, breaks: bool
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers=self.headers | {"Content-Type": "text/event-stream"})
        await response.prepare(request)
        began = time.monotonic()
        for index in range(len(exchange.tokens) // 2 if breaks else len(exchange.tokens)):
            await response.write(_event(exchange.event(index)))
            await asyncio.sleep(began + (index + 1) * pace - time.monotonic())
        closing = [_FAILURE.body] if breaks else exchange.closing_events()
        await response.write_eof(b"".join(map(_event, closing)) + b"data: [DONE]\n\n")
        return response

    def _error(self, error: RefusedError) -> web.Response:
        return web.json_response(error.body, status=error.status, headers=self.headers)
