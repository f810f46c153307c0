"""What the router believes that a pod has in its prefix cache: hashes of the prompts that were sent there.

Sizes are in bytes of the request, of which a token takes about four, so that no tokenizer is needed.
"""

from bisect import bisect_left, bisect_right
from zlib import crc32

# This is about a million tokens. To believe in too large a cache costs little: the pod was as good a choice as any.
CACHE_BYTES = 4 << 20
MOST_BLOCKS = 4096


def _block_ends() -> list[int]:
    """Blocks grow with the prompt, so that a long one has few, and a match is still known to within a sixteenth."""
    ends = [128]
    while ends[-1] < CACHE_BYTES:
        ends.append(ends[-1] + max(128, ends[-1] // 16))
    return ends


_ENDS = _block_ends()


def hashes_of(data: bytes, start: int) -> list[int]:
    """One hash for each whole block from `start` on. Each covers all that comes before it too."""
    view, running, done, hashes = memoryview(data)[start:], 0, 0, []
    for end in _ENDS[: bisect_right(_ENDS, len(view))]:
        hashes.append(running := crc32(view[done:end], running))
        done = end
    return hashes


def bytes_in(blocks: int) -> int:
    return _ENDS[blocks - 1] if blocks else 0


class PrefixCache:
    """It forgets a block once `CACHE_BYTES` of other text has been added since the block was last used."""

    __slots__ = ("_added", "_used_at")

    def __init__(self) -> None:
        self._used_at: dict[int, int] = {}
        self._added = CACHE_BYTES + 1

    def blocks_of(self, hashes: list[int]) -> int:
        """How many of a prompt's first blocks it has. A block is used whenever a later one is, so it lasts longer."""
        used_at, oldest = self._used_at.get, self._added - CACHE_BYTES
        if not hashes or used_at(hashes[0], 0) < oldest:
            return 0
        return bisect_left(hashes, True, key=lambda block: used_at(block, 0) < oldest)

    def add(self, hashes: list[int], new_bytes: int) -> None:
        self._added += new_bytes
        self._used_at.update(dict.fromkeys(hashes, self._added))
        if len(self._used_at) > 2 * MOST_BLOCKS:
            oldest = sorted(self._used_at.values())[-MOST_BLOCKS]
            self._used_at = {block: at for block, at in self._used_at.items() if at > oldest}
