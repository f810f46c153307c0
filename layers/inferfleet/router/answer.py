"""One exchange with an engine or another region: the request, the first bytes, and passing the rest on."""

import re
import socket
from functools import lru_cache
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from inferfleet.router.errors import RefusedError

CONNECT_SECONDS = 2
# An answer up to this size is read whole before any of it is passed on, so that one which breaks can be tried again.
WHOLE_BYTES = 1 << 20
# Usage is looked for in this much of an answer's end.
_TAIL = 2048
_EVENT_ENDS = (b"\n\n", b"\r\n\r\n")
_PER_HOP = ("connection", "keep-alive", "proxy-authorization", "te", "trailer", "transfer-encoding", "upgrade")
_NOT_SENT = frozenset((*_PER_HOP, "host", "content-length", "content-encoding", "accept-encoding", "expect"))
_PROMPT_TOKENS = re.compile(rb'"(?:prompt|input)_tokens": ?(\d{1,12})')
_COMPLETION_TOKENS = re.compile(rb'"(?:completion|output)_tokens": ?(\d{1,12})')
_USAGE_EVENT = re.compile(rb'(?m)^data: ?\{.*"choices": ?\[\].*"usage": ?\{.*\r?\n\r?\n')
_ERROR_EVENT = re.compile(rb'(?m)^(?:data: ?\{\s*"(?:error"\s*:\s*[{"]|object": ?"error")|event: ?error)')
_STATUS_IN_EVENT = re.compile(rb'"code": ?(4\d\d)\b')
_BROKEN = RefusedError(502, "stream_broken", "The model's server stopped before the answer was complete.")

BREAKS = (aiohttp.ClientError, OSError)


def _socket(address: Any) -> socket.socket:
    """A node that dies closes no connection. With these options the kernel notices within about ten seconds."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 4), ("TCP_KEEPINTVL", 2), ("TCP_KEEPCNT", 3), ("TCP_USER_TIMEOUT", 10_000)):
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


def new_session() -> aiohttp.ClientSession:
    # Uvicorn closes a connection that has been idle for 5 s, and a request that is sent just then would be lost.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4, socket_factory=_socket)
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        read_bufsize=1 << 15,
    )


@lru_cache(maxsize=64)
def _timeout(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=seconds)


@lru_cache(maxsize=4096)
def _url(text: str) -> URL:
    return URL(text, encoded=True)


def headers_to_send(received: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    """The body has been decompressed, and the answer must not be compressed, since its usage is read."""
    headers = CIMultiDict(received)
    for name in _NOT_SENT:
        if name in headers:
            del headers[name]
    return headers


class Answer:
    """An answer that has begun. Nothing has been sent to the caller yet."""

    events = 0
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    broke = False
    """It ended in an error after it had begun."""
    cut = False
    """That error was the connection's end."""

    def __init__(self, response: aiohttp.ClientResponse, first: bytes) -> None:
        self._response, self._first = response, first
        self.headers, self.status = response.headers, response.status
        self.is_stream = self.headers.get("Content-Type", "").startswith("text/event-stream")
        self.meant_status = self.status
        """An engine that has sent its 200 gives its error as the stream's first event."""
        if self.is_stream and _ERROR_EVENT.match(first):
            self.meant_status = int(found[1]) if (found := _STATUS_IN_EVENT.search(first)) else 500

    @classmethod
    async def to(
        cls,
        session: aiohttp.ClientSession,
        method: str,
        url: str,
        headers: CIMultiDict[str],
        data: bytes,
        seconds: float,
    ) -> "Answer":
        """`seconds` limits each silence. Raises one of `BREAKS`."""
        response = await session.request(
            method, _url(url), headers=headers, data=data or None, timeout=_timeout(seconds), allow_redirects=False
        )
        try:
            length, content = response.content_length, response.content
            return cls(response, await (content.read() if length and length <= WHOLE_BYTES else content.readany()))
        except BaseException:
            response.close()
            raise

    def close(self) -> None:
        """If the answer is not over, this closes the connection, which makes the engine stop work on it."""
        self._response.release()

    async def pass_on(self, request: web.BaseRequest, own: dict[str, str], *, hide_usage: bool) -> web.StreamResponse:
        headers = CIMultiDict(self.headers)
        for name in _PER_HOP:
            if name in headers:
                del headers[name]
        headers.update(own)
        if self._response.content.at_eof() and not self.is_stream:
            self._read_usage(self._first[-_TAIL:])
            return web.Response(status=self.status, body=self._first, headers=headers)
        if self.is_stream:
            headers.popall("Content-Length", None)
        response = web.StreamResponse(status=self.status, headers=headers)
        await response.prepare(request)
        # Each write waits while the caller's connection is full. So a slow reader slows the engine, and fills nothing.
        await (self._pass_events(response, hide_usage) if self.is_stream else self._pass_bytes(request, response))
        return response

    async def _pass_events(self, response: web.StreamResponse, hide_usage: bool) -> None:
        """Only whole events are passed on, so that an error event can follow wherever the stream breaks."""
        read, write, chunk, rest = self._response.content.readany, response.write, self._first, b""
        while chunk:
            if rest or not chunk.endswith(_EVENT_ENDS):
                chunk, rest = _whole_events(rest + chunk)
            if b'_tokens"' in chunk:
                self._read_usage(chunk)
                chunk = _USAGE_EVENT.sub(b"", chunk) if hide_usage else chunk
            if b"error" in chunk and _ERROR_EVENT.search(chunk):
                self.broke = True
            if chunk:
                self.events += chunk.count(b"data:")
                await write(chunk)
            try:
                chunk = await read()
            except BREAKS:
                self.broke = self.cut = True
                chunk, rest = b"", b"data: %b\n\n" % _BROKEN.body
        await response.write_eof(rest)

    async def _pass_bytes(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        chunk, tail = self._first, b""
        while chunk:
            await response.write(chunk)
            tail = (tail + chunk[-_TAIL:])[-_TAIL:]
            try:
                chunk = await self._response.content.readany()
            except BREAKS:
                # Other protocols have no error event, so only a broken connection shows that the answer is cut short.
                self.broke = self.cut = True
                if request.transport:
                    request.transport.abort()
                return
        self._read_usage(tail)
        await response.write_eof()

    def _read_usage(self, text: bytes) -> None:
        """Quotes in a model's own words are escaped, so those cannot pass for usage."""
        if found := _PROMPT_TOKENS.findall(text):
            self.prompt_tokens = int(found[-1])
        if found := _COMPLETION_TOKENS.findall(text):
            self.completion_tokens = int(found[-1])


def _whole_events(text: bytes) -> tuple[bytes, bytes]:
    end = max(found + len(mark) if (found := text.rfind(mark)) >= 0 else 0 for mark in _EVENT_ENDS)
    return (text, b"") if len(text) - end > WHOLE_BYTES else (text[:end], text[end:])
