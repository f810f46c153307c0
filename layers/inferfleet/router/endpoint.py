"""One endpoint as the router knows it: its route here, its listing, and its revisions' pods."""

import asyncio
import time
from zlib import crc32

from inferfleet.router.call import Call
from inferfleet.router.choice import by_weight
from inferfleet.router.news import News
from inferfleet.router.pod import Pod
from inferfleet.router.pool import Pool
from inferfleet.router.table import Listing, Route

# Retries that fail too may add this share to an endpoint's requests, beyond a first few. Those that succeed are free.
RETRY_SHARE, RETRY_RESERVE = 0.1, 20.0


class Endpoint:
    __slots__ = (
        "_news",
        "_ready",
        "_salt",
        "arms",
        "held",
        "last_request_at",
        "listing",
        "name",
        "pools",
        "retry_budget",
        "route",
        "split",
        "wakes",
        "woken_at",
    )

    def __init__(self, name: str, news: News) -> None:
        self.name, self._news = name, news
        self.route: Route | None = None
        self.listing: Listing | None = None
        self.pools: dict[str, Pool] = {}
        self.arms: list[Pool] = []
        """The pools of the route's arms, in its order."""
        self.split: int | None = None
        self.retry_budget = RETRY_RESERVE
        self.held = 0
        """The requests that wait for it to have any pod."""
        self.wakes = 0
        self.last_request_at = self.woken_at = float("-inf")
        self._salt = 0
        self._ready: asyncio.Event | None = None

    @property
    def models(self) -> list[str]:
        entry = self.route or self.listing
        return entry.models if entry else []

    @property
    def path(self) -> str | None:
        entry = self.route or self.listing
        return entry.path if entry else None

    def pool(self, revision: str) -> Pool:
        if revision not in self.pools:
            self.pools[revision] = Pool(self.name, revision, self._news)
        return self.pools[revision]

    def set_route(self, route: Route | None) -> None:
        self.route, self.arms = route, []
        if route:
            for arm in route.arms:
                self.arms.append(pool := self.pool(arm.revision))
                pool.arm, pool.policy = arm, route.policy
        weights = [(pool.revision, pool.arm.weight) for pool in self.arms if pool.arm.weight]
        self.split = hash(tuple(weights)) if len(weights) > 1 else None
        # Each canary gets other conversations, so that the same callers do not try out every one.
        self._salt = crc32(weights[0][0].encode()) if weights else 0
        self.changed()

    def changed(self) -> None:
        """Lets waiting requests look again, after a change to the route or the pods."""
        for pool in list(self.pools.values()):
            pool.advance()
            if not pool.pods and pool not in self.arms:
                del self.pools[pool.revision]
        if self._ready:
            self._ready.set()
            self._ready = None

    def candidates(self, call: Call, now: float) -> tuple[Pool, list[Pod]] | None:
        """The revision for this call, and its pods that can be reached. A retry goes to a proven one."""
        found = [(pool, pods) for pool in self.arms if (pods := pool.reachable(now))]
        weighted = [(one, one[0].arm.weight) for one in found if one[0].arm.weight]
        if weighted and not call.tried:
            return weighted[0][0] if len(weighted) == 1 else by_weight(weighted, call.conversation, self._salt)
        # While a new revision bakes at 100%, the old one may still have pods, and is the better place for a retry.
        fallbacks = [one for one in found if one[0].arm.proven] or [one for one, _ in weighted]
        tried = {pod.pool for pod in call.tried}
        return min(reversed(fallbacks), key=lambda one: one[0] in tried, default=None)

    async def hold(self, seconds: float) -> None:
        """Waits for the next change."""
        self._ready = ready = self._ready or asyncio.Event()
        self.held += 1
        try:
            async with asyncio.timeout(seconds):
                await ready.wait()
        except TimeoutError:
            pass
        finally:
            self.held -= 1
            self.last_request_at = time.monotonic()
