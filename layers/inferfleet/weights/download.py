"""Fills a directory in parallel ranges, hashing as it goes, and continues what an earlier attempt left."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path

from .checksums import Checksum, Digest
from .deadline import Deadline
from .errors import WeightsCode, WeightsError
from .manifest import File
from .origin import PIECE, Origin, stream
from .parallel import each

# This size is part of the on-disk format, because a journal has one byte for each range.
RANGE = 16 << 20
# A file is hashed in order, on one core, so several are fetched side by side.
FILES_AT_ONCE = 8
FILES, JOURNALS = "files", "journals"
_MISSING, _UNCHECKED, _TO_BE_CHECKED = b"\0", b"u", b"c"


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags | os.O_NOFOLLOW, 0o644)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def pieces(path: Path, start: int, end: int) -> Iterator[bytes]:
    with _opened(path, os.O_RDONLY) as descriptor:
        while start < end and (piece := os.pread(descriptor, min(PIECE, end - start), start)):
            start += len(piece)
            yield piece


class _Target:
    """One file: which of its ranges are on disk, and how far it has been hashed."""

    def __init__(self, staging: Path, index: int, file: File) -> None:
        self.file, self._path, self._journal = file, staging / FILES / file.name, staging / JOURNALS / str(index)
        self._count = -(-file.size // RANGE)
        # Ranges from a mirror are marked as needing its checksum, so a download without one does not reuse them.
        self._mark = _TO_BE_CHECKED if file.checksum else _UNCHECKED
        self._lock = threading.Lock()
        self._hashing = False
        # `staging` itself is never created here: if it is gone, another builder has taken over.
        for folder in (staging / JOURNALS, *reversed(self._path.parents[: len(Path(file.name).parts)])):
            folder.mkdir(exist_ok=True)
        resumable = self._journal.exists() and self._path.exists() and self._path.stat().st_size == file.size
        self.start(self._journal.read_bytes() if resumable else b"")

    def start(self, journal: bytes = b"") -> None:
        trusted = (_UNCHECKED[0], self._mark[0])
        self._done = {index for index, mark in enumerate(journal[: self._count]) if mark in trusted}
        self._hashed, self.digest = 0, Digest(self.file.checksum, self.file.size)
        if not self._done:
            self._journal.write_bytes(_MISSING * self._count)
            with _opened(self._path, os.O_WRONLY | os.O_CREAT) as descriptor:
                os.ftruncate(descriptor, self.file.size)

    def jobs(self) -> list[tuple["_Target", int]]:
        return [(self, index) for index in range(self._count)]

    def _bounds(self, index: int) -> tuple[int, int]:
        return index * RANGE, min((index + 1) * RANGE, self.file.size)

    def fetch(self, index: int, origin: Origin, deadline: Deadline, received: Callable[[int], None]) -> None:
        if index in self._done:
            return
        start, end = self._bounds(index)
        with _opened(self._path, os.O_WRONLY) as descriptor:
            os.lseek(descriptor, start, os.SEEK_SET)
            for piece in stream(origin, self.file, start, end, deadline):
                rest = memoryview(piece)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
                received(len(piece))
            # The data must be on disk before the journal says so, in case of a power cut. This also bounds dirty pages.
            os.fdatasync(descriptor)
        with _opened(self._journal, os.O_WRONLY) as descriptor:
            os.pwrite(descriptor, self._mark, index)
        with self._lock:
            self._done.add(index)

    def hash_what_is_ready(self, deadline: Deadline) -> None:
        """Reads back from the file, so memory does not depend on the order in which ranges arrive."""
        while True:
            with self._lock:
                if self._hashing or self._hashed not in self._done:
                    return
                self._hashing = True
            deadline.check(f"hashing {self.file.name}")
            for piece in pieces(self._path, *self._bounds(self._hashed)):
                self.digest.update(piece)
            with self._lock:
                self._hashing, self._hashed = False, self._hashed + 1


def _interleaved(targets: list[_Target]) -> Iterator[tuple[_Target, int]]:
    by_size = sorted(targets, key=lambda target: -target.file.size)
    for first in range(0, len(by_size), FILES_AT_ONCE):
        for row in zip_longest(*(target.jobs() for target in by_size[first : first + FILES_AT_ONCE])):
            yield from filter(None, row)


def download(
    files: Sequence[File],
    origin: Origin,
    staging: Path,
    connections: int,
    deadline: Deadline,
    received: Callable[[int], None],
) -> dict[str, Checksum]:
    """Downloads the files and returns their checksums. It raises if one differs from the expected checksum."""
    stop, computed = deadline.branch(), dict[str, Checksum]()

    def work(job: tuple[_Target, int]) -> None:
        target, index = job
        target.fetch(index, origin, stop, received)
        target.hash_what_is_ready(stop)

    targets = [_Target(staging, index, file) for index, file in enumerate(files)]
    # A first mismatch may be an accident of the transfer, or of what an earlier builder left.
    for _ in range(2):
        each(work, _interleaved(targets), connections, stop)
        computed |= {target.file.name: target.digest.result() for target in targets}
        targets = [target for target in targets if target.file.checksum not in (None, computed[target.file.name])]
        if not targets:
            return computed
        for target in targets:
            target.start()
    wrong = targets[0].file
    got = computed[wrong.name]
    raise WeightsError(
        WeightsCode.CHECKSUM_MISMATCH, f"{wrong.name} has {got.algorithm} {got.value}, not the pinned one"
    )
