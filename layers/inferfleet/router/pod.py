"""One model pod, and the work that it has been sent by this router pod and by its siblings."""

import asyncio
from typing import TYPE_CHECKING
from zlib import crc32

from inferfleet.router.prefixes import PrefixCache

if TYPE_CHECKING:
    from inferfleet.router.pool import Pool

# A pod that refused a connection is left alone for this long, which is about the time that its readiness takes to show.
DOWN_SECONDS = 2


class Pod:
    __slots__ = (
        "_cache",
        "broke_at",
        "down_until",
        "failed_at",
        "host",
        "key",
        "key_due",
        "key_read",
        "load",
        "name",
        "ongoing",
        "pool",
        "prefill",
        "progress_at",
        "queued",
        "reported",
        "seed",
    )

    def __init__(self, name: str, host: str, pool: "Pool") -> None:
        self.name, self.host, self.pool, self.seed = name, host, pool, crc32(name.encode())
        self.ongoing = self.prefill = 0
        """This router pod's requests there, and the bytes of their prompts that the engine has yet to read."""
        self.load = self.queued = 0
        """The same two, of all router pods together."""
        self.reported: dict[str, tuple[int, int]] = {}
        self.progress_at = 0.0
        """When the engine began the prompt that it is reading now, as far as we can tell."""
        self.down_until = self.failed_at = self.broke_at = float("-inf")
        self.key: str | None = None
        self.key_read: asyncio.Task[None] | None = None
        self.key_due = 0.0
        """These three are `EngineKeys`' own."""
        self._cache: PrefixCache | None = None

    @property
    def cache(self) -> PrefixCache:
        if self._cache is None:
            self._cache = PrefixCache()
        return self._cache

    def add_own(self, requests: int, prefill: int, now: float) -> None:
        self.ongoing += requests
        self.prefill += prefill
        self._add(requests, prefill, now)

    def report(self, sibling: str, ongoing: int, prefill: int, now: float) -> None:
        before = self.reported.pop(sibling, (0, 0))
        if ongoing:
            self.reported[sibling] = ongoing, prefill
        self._add(ongoing - before[0], prefill - before[1], now)

    def _add(self, requests: int, prefill: int, now: float) -> None:
        if prefill < 0 or not self.queued:
            self.progress_at = now
        self.load += requests
        self.queued += prefill
