"""The checksums that sources give, computed over a stream of bytes."""

import hashlib
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from .crc import CRC32C, CRC64NVME, Crc


class Hash(Protocol):
    def update(self, data: bytes, /) -> None: ...
    def digest(self) -> bytes: ...


class _Crc32:
    def __init__(self) -> None:
        self._value = 0

    def update(self, data: bytes, /) -> None:
        self._value = zlib.crc32(data, self._value)

    def digest(self) -> bytes:
        return self._value.to_bytes(4, "big")


# Each constructor takes the file's size, which git puts in front of what it hashes.
ALGORITHMS: dict[str, Callable[[int], Hash]] = {
    "sha256": lambda _: hashlib.sha256(),
    "sha512": lambda _: hashlib.sha512(),
    "sha1": lambda _: hashlib.sha1(usedforsecurity=False),
    "git-sha1": lambda size: hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False),
    "md5": lambda _: hashlib.md5(usedforsecurity=False),
    "crc32": lambda _: _Crc32(),
    "crc32c": lambda _: Crc(*CRC32C),
    "crc64nvme": lambda _: Crc(*CRC64NVME),
}


@dataclass(frozen=True)
class Checksum:
    algorithm: str
    value: str
    """The value is in hexadecimal."""
    parts: tuple[tuple[int, int], ...] = ()
    """Runs of (part size, count). With parts, the value is the checksum of the parts' checksums."""


class Digest:
    """Computes a checksum of the same kind as `like`, or SHA-256 if that is None."""

    def __init__(self, like: Checksum | None, size: int) -> None:
        self._algorithm, self._parts = (like.algorithm, like.parts) if like else ("sha256", ())
        self._new = partial(ALGORITHMS[self._algorithm], size)
        self._whole, self._part = self._new(), self._new()
        self._sizes = (part for part, count in self._parts for _ in range(count))
        self._left = next(self._sizes, None)

    def update(self, data: bytes) -> None:
        if not self._parts:
            self._whole.update(data)
            return
        while self._left is not None and len(data) >= self._left:
            self._part.update(data[: self._left])
            self._whole.update(self._part.digest())
            data, self._part, self._left = data[self._left :], self._new(), next(self._sizes, None)
        if self._left is not None:
            self._part.update(data)
            self._left -= len(data)

    def result(self) -> Checksum:
        # An empty file has one empty part, which only an update completes.
        self.update(b"")
        return Checksum(self._algorithm, self._whole.digest().hex(), self._parts)


def matches(expected: Checksum, size: int, pieces: Iterable[bytes]) -> bool:
    digest = Digest(expected, size)
    for piece in pieces:
        digest.update(piece)
    return digest.result() == expected
