"""The pods of one revision, and the requests that wait for a place at one of them.

With `max_ongoing_requests`, router pods share each pod's places. Each may fill its own share of them at once. Beyond
that a request takes a ticket, and the router pod that holds the oldest ticket takes the next free place.
"""

import asyncio
import math
import time
from collections import OrderedDict

from inferfleet.router.call import Call
from inferfleet.router.choice import Chooser, uncached_bytes
from inferfleet.router.counts import Counts
from inferfleet.router.news import News
from inferfleet.router.pod import Pod
from inferfleet.router.table import Arm, Policy

# Even a free place is taken only once the siblings have answered, so no wait is shorter than this.
LEAST_WAIT_SECONDS = 0.1
# This many requests may wait for each pod, unless `max_queued_requests` says otherwise.
USUAL_QUEUE = 1000
# A prompt that takes less than this to read is not worth keeping track of.
LEAST_PREFILL_SECONDS = 0.1


class Pool:
    __slots__ = (
        "_chooser",
        "_counts",
        "_news",
        "_queue",
        "arm",
        "endpoint",
        "in_flight",
        "pods",
        "policy",
        "reported",
        "revision",
    )

    def __init__(self, endpoint: str, revision: str, news: News) -> None:
        self.endpoint, self.revision, self._news = endpoint, revision, news
        self.arm = Arm(revision, 0, 0)
        self.policy: Policy = "predicted_wait"
        self.pods: list[Pod] = []
        """The ready ones."""
        self.in_flight = 0
        self.reported: dict[str, tuple[int, float]] = {}
        """By sibling: how many of its requests wait here, and its oldest ticket."""
        self._queue: OrderedDict[Call, tuple[float, asyncio.Future[None]]] = OrderedDict()
        # Most models of a large fleet are idle, so these are made on first use.
        self._chooser: Chooser | None = None
        self._counts: Counts | None = None

    @property
    def chooser(self) -> Chooser:
        self._chooser = self._chooser or Chooser()
        return self._chooser

    @property
    def counts(self) -> Counts:
        self._counts = self._counts or Counts()
        return self._counts

    @property
    def used(self) -> bool:
        return self._counts is not None

    @property
    def waiting(self) -> int:
        return len(self._queue)

    @property
    def oldest_ticket(self) -> float:
        return next(iter(self._queue.values()))[0] if self._queue else 0

    def reachable(self, now: float) -> list[Pod]:
        return [pod for pod in self.pods if pod.down_until <= now]

    def take(self, call: Call, pods: list[Pod], now: float) -> bool:
        """Gives the call a place at one of these pods, if it need not wait for one."""
        if limit := self.arm.max_ongoing:
            share = limit // (len(self._news.heard) + 1)
            pods = [
                pod for pod in pods if pod.ongoing < share and all(count <= share for count, _ in pod.reported.values())
            ]
            if self._queue or self.reported or not pods:
                return False
        self._begin(call, pods, now)
        return True

    def has_room_to_wait(self, pods: list[Pod]) -> bool:
        free = sum(max(self.arm.max_ongoing - pod.load, 0) for pod in pods)
        waiting = len(self._queue) + sum(count for count, _ in self.reported.values())
        return waiting < free + (self.arm.max_queued or USUAL_QUEUE) * len(pods)

    async def wait(self, call: Call, seconds: float) -> None:
        """Returns when the call has a place, the time is up, or no pod is left."""
        self._queue[call] = self._news.new_ticket(), (turn := asyncio.get_running_loop().create_future())
        self._news.queue(self)
        self.advance()
        try:
            await asyncio.wait([turn], timeout=max(seconds, LEAST_WAIT_SECONDS))
        finally:
            if self._queue.pop(call, None):
                self._news.queue(self)
                self.advance()

    def advance(self) -> None:
        """Gives free places to waiting requests. Whatever may have freed one calls this."""
        while self._queue:
            now, (call, (ticket, turn)) = time.monotonic(), next(iter(self._queue.items()))
            if pods := self.reachable(now):
                free = [pod for pod in pods if pod.load < (self.arm.max_ongoing or math.inf)]
                older = any(theirs < ticket for _, theirs in self.reported.values())
                if not free or older or not self._news.knows_all_before(ticket):
                    return
                self._begin(call, free, now)
            del self._queue[call]
            self._news.queue(self)
            turn.set_result(None)

    def _begin(self, call: Call, pods: list[Pod], now: float) -> None:
        untried = [pod for pod in pods if pod not in call.tried] if call.tried else pods
        call.pod = pod = self.chooser.choose(untried or pods, call, self.policy, now)
        call.sent_at, call.uncached, call.prefill = now, 0, 0
        if len(self.pods) > 1 and self.policy == "predicted_wait":
            call.uncached = uncached_bytes(pod, call)
            pod.cache.add(call.hashes, call.uncached)
            self._news.prompt(pod, call.hashes, call.uncached)
            if (seconds := call.uncached / self.chooser.bytes_per_second) >= LEAST_PREFILL_SECONDS:
                call.prefill = call.uncached
                if not call.body.stream:
                    # A whole answer does not show when its prompt had been read, so that is estimated.
                    seconds += pod.queued / self.chooser.bytes_per_second
                    asyncio.get_running_loop().call_later(seconds, self.prompt_read, call, pod)
        self.in_flight += 1
        pod.add_own(1, call.prefill, now)
        self._news.load(pod, urgent=bool(self.arm.max_ongoing or call.prefill))

    def first_token(self, call: Call, pod: Pod, now: float) -> None:
        if call.prefill and call.body.stream:
            self.chooser.timed(call.uncached, now - max(call.sent_at, pod.progress_at))
        self.prompt_read(call, pod)

    def prompt_read(self, call: Call, pod: Pod) -> None:
        if call.prefill and call.pod is pod:
            pod.add_own(0, -call.prefill, time.monotonic())
            call.prefill = 0
            self._news.load(pod, urgent=True)

    def release(self, call: Call, pod: Pod) -> None:
        pod.add_own(-1, -call.prefill, time.monotonic())
        self._news.load(pod, urgent=bool(self.arm.max_ongoing or call.prefill))
        call.pod, call.prefill = None, 0
        self.in_flight -= 1
        self.advance()
