"""One caller's request, on its way through the router."""

import time

from aiohttp import web

from inferfleet.router import paths
from inferfleet.router.answer import Answer
from inferfleet.router.body import Body
from inferfleet.router.intake import Intake
from inferfleet.router.keys import ANYONE, Caller
from inferfleet.router.pod import Pod
from inferfleet.router.prefixes import hashes_of
from inferfleet.router.table import Route

# Until an engine says how many tokens a prompt had, it is taken to have one for this many bytes.
# Pictures have far fewer, so the guess has a limit.
BYTES_PER_TOKEN, MOST_GUESSED_TOKENS = 4, 32_768


class Call:
    # These start as the class's values, which spares each request the time to set them.
    caller: Caller = ANYONE
    body = Body(b"")
    model = ""
    path = target = ""
    """The path at the engine, decoded; and the same as it was written, with the query."""
    conversation: int | None = None
    """Requests with the same number stay on one revision, and on one pod unless another is much better."""
    pinned = False
    """A session header gave the conversation, so it stays on its pod even if another is better."""

    pod: Pod | None = None
    """The pod at which it holds a place."""
    tried: tuple[Pod, ...] = ()
    sent_at = 0.0
    uncached = 0
    prefill = 0
    """The part of its pod's `prefill` that is this request's."""
    adds_usage = False
    """The router has asked for a stream's usage, which the caller did not, and will not see."""

    status = 499
    """This stays if the caller hangs up before there is an answer."""
    served_by = revision = ""
    """The pod or the cluster whose answer the caller got, and that pod's revision."""
    first_token_at: float | None = None
    retries = prompt_tokens = completion_tokens = 0
    was_held = broke = False

    _received = 0
    _hashes: list[int] | None = None

    def __init__(self, request: web.BaseRequest, intake: Intake) -> None:
        self.request, self._intake, self.arrived = request, intake, time.monotonic()

    async def receive(self) -> bytes:
        data = await self._intake.receive(self.request)
        self._received = len(data)
        return data

    def drop_body(self) -> None:
        self._intake.held -= self._received
        self._received, self.body.data = 0, b""

    async def answer_with(self, answer: Answer, own_headers: dict[str, str]) -> web.StreamResponse:
        """From here on there is no further try."""
        self.status = answer.status
        self.drop_body()
        return await answer.pass_on(self.request, own_headers, hide_usage=self.adds_usage)

    def is_repeatable(self, route: Route | None) -> bool:
        listed = route is not None and self.path in route.retry_paths
        return listed or (not self.body.stores and paths.is_repeatable(self.request.method, self.path))

    @property
    def hashes(self) -> list[int]:
        if self._hashes is None:
            self._hashes = hashes_of(self.body.data, self.body.prompt_at) if self.body.opening is not None else []
        return self._hashes

    @property
    def prompt_bytes(self) -> int:
        return len(self.body.data) - self.body.prompt_at

    @property
    def guessed_tokens(self) -> int:
        return min(self.prompt_bytes // BYTES_PER_TOKEN, MOST_GUESSED_TOKENS) if self.body.prompt_at else 0
