"""What the pod network needs of a model server, whether it is the stand-in or a real process."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web

from inferfleet_sandbox.standins.program import Program


class Target(NamedTuple):
    port: int
    path: str
    """As it was written, without the query."""


class Server(ABC):
    def __init__(self, pod: str, program: Program) -> None:
        self.program = program
        self.headers = {"x-sim-image": program.image, "x-sim-pod": pod}
        self._requests: set[asyncio.Timeout] = set()
        self.idle = asyncio.Event()
        self.idle.set()

    @abstractmethod
    async def answer(self, request: web.BaseRequest, target: Target) -> web.StreamResponse: ...

    @property
    def in_flight(self) -> int:
        return len(self._requests)

    def abort(self) -> None:
        """Make every request in flight raise ConnectionAbortedError."""
        for request in self._requests:
            if not request.expired():
                request.reschedule(0)

    @asynccontextmanager
    async def _in_flight(self) -> AsyncIterator[None]:
        # A timeout with no deadline is asyncio's way to cancel a block from outside without cancelling its task.
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._requests.add(scope)
                self.idle.clear()
                yield
        except TimeoutError:
            raise ConnectionAbortedError from None
        finally:
            self._requests.discard(scope)
            if not self._requests:
                self.idle.set()
