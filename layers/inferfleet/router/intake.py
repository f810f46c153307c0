"""Receives a request's body, within limits on its size and on all bodies together."""

import asyncio

from aiohttp import web
from aiohttp.http import HttpProcessingError

from inferfleet.router.errors import RefusedError

MOST_BYTES = 32 << 20
# A body is kept until its answer has begun, for a retry. This limits all that are kept, to fit the pod's memory.
MOST_HELD_BYTES = 320 << 20
SILENCE_SECONDS = 30


class Intake:
    def __init__(self) -> None:
        self.held = 0

    async def receive(self, request: web.BaseRequest) -> bytes:
        """The caller takes the length off `held` when it lets go of the body."""
        if (request.content_length or 0) > MOST_BYTES:
            raise _too_large()
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        content, chunks, size = request.content, [], 0
        try:
            while not content.at_eof():
                if content.is_eof():
                    chunk = content.read_nowait()
                else:
                    async with asyncio.timeout(SILENCE_SECONDS):
                        chunk = await content.readany()
                chunks.append(chunk)
                size += len(chunk)
                self.held += len(chunk)
                if size > MOST_BYTES:
                    raise _too_large()
                if self.held > MOST_HELD_BYTES:
                    raise RefusedError(503, "router_overloaded", "The router holds too many requests.", retry_after=1)
        except BaseException as error:
            self.held -= size
            if isinstance(error, TimeoutError):
                raise RefusedError(408, "body_timeout", f"No more of the body came for {SILENCE_SECONDS} s.") from None
            if isinstance(error, HttpProcessingError | web.RequestPayloadError):
                raise RefusedError(400, "invalid_body", "The body does not match its length or its encoding.") from None
            raise
        return b"".join(chunks)


def _too_large() -> RefusedError:
    return RefusedError(413, "body_too_large", f"The body is larger than {MOST_BYTES >> 20} MB.")
