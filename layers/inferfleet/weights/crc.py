"""S3's CRC-32C and CRC-64/NVME, which the standard library lacks, at far more than a byte loop's speed.

Over GF(2), P(x)^n = P(x^n) when n is a power of two. So a message may be divided by the polynomial with whole
blocks in place of bits: each step is a few XORs of big integers, and what remains has the same CRC.
"""

from collections import deque
from functools import cache

# Each pair is the width in bits and the reflected polynomial.
CRC32C = 32, 0x82F63B78
CRC64NVME = 64, 0x9A6C9329AC4BC9B5
BLOCK = 4096


@cache
def _table(polynomial: int) -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [value >> 1 ^ (polynomial if value & 1 else 0) for value in table]
    return table


class Crc:
    def __init__(self, width: int, polynomial: int) -> None:
        self._width, self._polynomial, self._ones = width, polynomial, (1 << width) - 1
        self._taps = [bit for bit in range(width) if polynomial >> bit & 1]
        self._window: deque[int] = deque()
        self._tail = b""

    def update(self, data: bytes, /) -> None:
        view, window = memoryview(self._tail + data), self._window
        whole = len(view) - len(view) % BLOCK
        for start in range(0, whole, BLOCK):
            block = int.from_bytes(view[start : start + BLOCK], "little")
            window.append(block if window else block ^ self._ones)
            if len(window) > self._width:
                leading = window.popleft()
                for tap in self._taps:
                    window[tap] ^= leading
        self._tail = bytes(view[whole:])

    def digest(self) -> bytes:
        table, value = _table(self._polynomial), 0 if self._window else self._ones
        for byte in b"".join(block.to_bytes(BLOCK, "little") for block in self._window) + self._tail:
            value = table[(value ^ byte) & 255] ^ value >> 8
        return (value ^ self._ones).to_bytes(self._width // 8, "big")
