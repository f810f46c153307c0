"""Passes a WebSocket's messages on, in both directions."""

import asyncio
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from inferfleet.router.answer import BREAKS, CONNECT_SECONDS, Answer
from inferfleet.router.intake import MOST_BYTES


class SocketAnswer(Answer):
    """A WebSocket that the other end has accepted."""

    def __init__(self, theirs: aiohttp.ClientWebSocketResponse) -> None:
        self._theirs = theirs
        self.headers, self.status, self.meant_status, self.is_stream = CIMultiDictProxy(CIMultiDict()), 101, 101, False

    @classmethod
    async def opened(cls, session: aiohttp.ClientSession, url: str, headers: CIMultiDict[str]) -> "SocketAnswer":
        """Raises one of `BREAKS`, which is a `WSServerHandshakeError` if the other end answered and said no."""
        protocols = [name.strip() for name in headers.get("Sec-WebSocket-Protocol", "").split(",") if name.strip()]
        sent = [(name, value) for name, value in headers.items() if not name.lower().startswith("sec-websocket-")]
        async with asyncio.timeout(5 * CONNECT_SECONDS):
            theirs = await session.ws_connect(
                URL(url, encoded=True), headers=sent, protocols=protocols, max_msg_size=MOST_BYTES
            )
        return cls(theirs)

    def close(self) -> None:
        if not self._theirs.closed:
            # `close` would wait for the other end's goodbye, which a caller that has hung up has no use for.
            self._theirs._response.close()

    async def pass_on(self, request: web.BaseRequest, own: dict[str, str], *, hide_usage: bool) -> web.StreamResponse:
        protocols = filter(None, [self._theirs.protocol])
        ours = web.WebSocketResponse(protocols=list(protocols), max_msg_size=MOST_BYTES, compress=False)
        ours.headers.update(own)
        await ours.prepare(request)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._pump(ours, self._theirs))
            tasks.create_task(self._pump(self._theirs, ours))
        return ours

    async def _pump(self, source: Any, sink: Any) -> None:
        with suppress(*BREAKS):
            while (received := await source.receive()).type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
                await (sink.send_str if isinstance(received.data, str) else sink.send_bytes)(received.data)
            said = received.type is aiohttp.WSMsgType.CLOSE
            code = (received.data or aiohttp.WSCloseCode.OK) if said else aiohttp.WSCloseCode.INTERNAL_ERROR
            await sink.close(code=code, message=(received.extra or "").encode() if said else b"")
