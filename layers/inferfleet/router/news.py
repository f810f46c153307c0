"""What this router pod has to tell its siblings, gathered into few messages. `siblings.py` carries them.

Each message has the sender's clock, which never goes back and is ahead of every clock that it has heard. So once each
sibling has sent a later clock than a ticket's, all that they did before that ticket is known (Lamport, 1978).
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import orjson

from inferfleet.router.pod import Pod

if TYPE_CHECKING:
    from inferfleet.router.pool import Pool

GATHER_SECONDS = 0.02


class News:
    def __init__(self) -> None:
        self.listeners: set[Callable[[bytes], None]] = set()
        self.heard: dict[str, float] = {}
        """The last clock of each sibling that can be heard."""
        self.waiting: set[Pool] = set()
        """The pools in which requests of this router pod wait."""
        self._clock = 0.0
        self._pods: set[Pod] = set()
        self._pools: set[Pool] = set()
        self._prompts: list[tuple[str, list[int], int]] = []
        self._spent: defaultdict[str, list[float]] = defaultdict(lambda: [0, 0])
        self._timer: asyncio.Handle | None = None
        self._urgent = self._asks = False

    def _tick(self) -> float:
        self._clock = max(time.time(), math.nextafter(self._clock, math.inf))
        return self._clock

    def new_ticket(self) -> float:
        self._asks = True
        return self._tick()

    def hear(self, sibling: str, clock: float, *, asks: bool) -> None:
        self.heard[sibling], self._clock = clock, max(self._clock, clock)
        if asks:
            self.due(urgent=True)

    def knows_all_before(self, ticket: float) -> bool:
        return all(clock > ticket for clock in self.heard.values())

    def load(self, pod: Pod, *, urgent: bool) -> None:
        if self.listeners:
            self._pods.add(pod)
            self.due(urgent=urgent)

    def queue(self, pool: "Pool") -> None:
        (self.waiting.add if pool.waiting else self.waiting.discard)(pool)
        if self.listeners:
            self._pools.add(pool)
            self.due(urgent=True)

    def prompt(self, pod: Pod, hashes: list[int], uncached: int) -> None:
        if self.listeners:
            self._prompts.append((pod.name, hashes, uncached))

    def spent(self, key: str, requests: float, tokens: float, *, urgent: bool) -> None:
        if self.listeners:
            self._spent[key][0] += requests
            self._spent[key][1] += tokens
            self.due(urgent=urgent)

    def due(self, *, urgent: bool) -> None:
        if urgent and not self._urgent:
            if self._timer:
                self._timer.cancel()
            self._urgent, self._timer = True, asyncio.get_running_loop().call_soon(self._send)
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(GATHER_SECONDS, self._send)

    def _send(self) -> None:
        line = self.message(self._pods, self._pools, prompts=self._prompts, spent=self._spent, asks=self._asks)
        for gathered in (self._pods, self._pools, self._prompts, self._spent):
            gathered.clear()
        self._timer, self._urgent, self._asks = None, False, False
        for listener in list(self.listeners):
            listener(line)

    def message(self, pods: Iterable[Pod], pools: "Iterable[Pool]", **events: Any) -> bytes:
        loads = {pod.name: (pod.ongoing, pod.prefill) for pod in pods}
        queues = [(pool.endpoint, pool.revision, pool.waiting, pool.oldest_ticket) for pool in pools]
        state = {"clock": self._tick(), "loads": loads, "queues": queues}
        return orjson.dumps(state | events, option=orjson.OPT_APPEND_NEWLINE)
