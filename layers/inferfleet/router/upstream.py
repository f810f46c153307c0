"""Sends a call on, as HTTP or as a WebSocket."""

import aiohttp
from multidict import CIMultiDict

from inferfleet.router.answer import Answer
from inferfleet.router.call import Call
from inferfleet.router.sockets import SocketAnswer


def never_arrived(error: BaseException) -> bool:
    """Whether the other end cannot have begun on the request, so that any request may be sent elsewhere."""
    return isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)


class Upstream:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def send(self, call: Call, url: str, headers: CIMultiDict[str], data: bytes, seconds: float) -> Answer:
        request = call.request
        if request.method == "GET" and request.headers.get("Upgrade", "").lower() == "websocket":
            return await SocketAnswer.opened(self._session, url, headers)
        return await Answer.to(self._session, request.method, url, headers, data, seconds)
