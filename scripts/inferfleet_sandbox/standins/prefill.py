"""How long an engine takes to read a prompt: one prompt at a time, less what its prefix cache has."""

import asyncio
import time
from collections import OrderedDict
from zlib import crc32

BLOCK_TOKENS, CHARACTERS_PER_TOKEN = 512, 4


class Prefill:
    def __init__(self, cache_tokens: int, tokens_per_second: float) -> None:
        self._most_blocks, self._rate = cache_tokens // BLOCK_TOKENS, tokens_per_second
        self._blocks: OrderedDict[int, None] = OrderedDict()
        self._free_at = 0.0

    async def read(self, prompt: str) -> int:
        """Returns how many of its tokens were cached."""
        text, size, hashes = prompt.encode(errors="replace"), BLOCK_TOKENS * CHARACTERS_PER_TOKEN, [0]
        for start in range(0, len(text) - size + 1, size):
            hashes.append(crc32(text[start : start + size], hashes[-1]))
        del hashes[0]
        hits = next((index for index, block in enumerate(hashes) if block not in self._blocks), len(hashes))
        # As in vLLM, the least recently used block goes first, and a prompt's end before its start.
        for block in reversed(hashes):
            self._blocks[block] = None
            self._blocks.move_to_end(block)
        while len(self._blocks) > self._most_blocks:
            self._blocks.popitem(last=False)
        if self._rate:
            now, uncached = time.monotonic(), len(text) / CHARACTERS_PER_TOKEN - hits * BLOCK_TOKENS
            self._free_at = max(self._free_at, now) + uncached / self._rate
            await asyncio.sleep(self._free_at - now)
        return hits * BLOCK_TOKENS
