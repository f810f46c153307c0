"""Which revision, and which of its pods, a request goes to."""

import random
from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from inferfleet.router.call import Call
from inferfleet.router.pod import Pod
from inferfleet.router.prefixes import CACHE_BYTES, bytes_in
from inferfleet.router.table import Policy

# Costs are in bytes of prompt that an engine could read in the same time.
# An uncached prompt delays its own request, and then those that come after it.
MISS_COST = 2
# Each request that is generating slows the others down.
REQUEST_COST = 1024
# Every router pod works out the same home for a conversation, and keeps to it unless another pod is this much better.
HOME_BONUS = 1536
# A pod that fails at once looks idle, and would draw all the traffic.
FAILURE_COST, FAILURE_SECONDS = 64 << 10, 1.0
# Until a stream has been timed, an engine is taken to read 7,500 tokens a second.
USUAL_BYTES_PER_SECOND = 30_000.0
# A prefix that many new conversations start with is judged over about this many of them.
WINDOW, LEAST_SHARERS = 256, 4

T = TypeVar("T")


def by_weight(weighted: Sequence[tuple[T, float]], conversation: int | None, salt: int) -> T:
    """A canary comes first, so as its weight grows conversations move to it, and none moves back."""
    point = random.random() if conversation is None else hash((conversation, salt)) % 1_000_003 / 1_000_003
    point *= sum(weight for _, weight in weighted)
    for one, weight in weighted:
        if (point := point - weight) < 0:
            return one
    return weighted[-1][0]


class Chooser:
    """Chooses among the pods of one revision."""

    __slots__ = ("_openings", "_read_bytes", "_read_seconds", "_sharers", "_turn")

    def __init__(self) -> None:
        self._turn = self._openings = 0
        self._sharers: Counter[int] = Counter()
        self._read_bytes, self._read_seconds = USUAL_BYTES_PER_SECOND, 1.0

    @property
    def bytes_per_second(self) -> float:
        return self._read_bytes / self._read_seconds

    def timed(self, uncached: int, seconds: float) -> None:
        """Learns from a prompt that an engine has read."""
        self._read_bytes = 0.95 * self._read_bytes + uncached
        self._read_seconds = 0.95 * self._read_seconds + max(seconds, 1e-4)

    def choose(self, pods: list[Pod], call: Call, policy: Policy, now: float) -> Pod:
        if len(pods) == 1:
            return pods[0]
        conversation = call.conversation
        home = None if conversation is None else max(pods, key=lambda pod: hash((conversation, pod.seed)))
        if home and call.pinned:
            return home
        self._turn += 1
        if policy == "round_robin":
            return pods[self._turn % len(pods)]
        costs = self._waits(pods, call, home, now) if policy == "predicted_wait" else [0.0] * len(pods)
        for index, pod in enumerate(pods):
            costs[index] += REQUEST_COST * pod.load + FAILURE_COST * (now - pod.failed_at < FAILURE_SECONDS)
        least = min(costs)
        return random.choice([pod for pod, cost in zip(pods, costs, strict=True) if cost == least])

    def _waits(self, pods: list[Pod], call: Call, home: Pod | None, now: float) -> list[float]:
        hashes, rate = call.hashes, self.bytes_per_second
        blocks = [pod.cache.blocks_of(hashes) for pod in pods]
        shared = 0 if call.body.follows else self._shared(hashes, max(blocks), len(pods))
        return [
            # The engine may be slower than we think, so a pod with a prompt outstanding never looks idle.
            max(pod.queued - rate * (now - pod.progress_at), pod.queued / 4)
            - MISS_COST * bytes_in(max(count, shared))
            - HOME_BONUS * (pod is home)
            for pod, count in zip(pods, blocks, strict=True)
        ]

    def _shared(self, hashes: list[int], cached: int, pods: int) -> int:
        """The blocks of a new conversation that every pod should have, as for a common system prompt.

        A prefix is worth a copy on each pod if more conversations start with it than is one pod's share.
        """
        self._openings += 1
        if self._openings > WINDOW:
            self._openings //= 2
            self._sharers = Counter({block: count // 2 for block, count in self._sharers.items() if count > 1})
        if not cached:
            return 0
        self._sharers[last := hashes[cached - 1]] += 1
        return cached if self._sharers[last] >= max(self._openings / pods, LEAST_SHARERS) else 0


def uncached_bytes(pod: Pod, call: Call) -> int:
    """Pictures and sound take far more bytes than tokens, so no request counts for more than a cache can hold."""
    return min(call.prompt_bytes - bytes_in(pod.cache.blocks_of(call.hashes)), CACHE_BYTES // 4)
