"""A cache: a directory of slots, and the leases that keep them."""

import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from . import disk
from .deadline import Deadline
from .errors import WeightsCode, WeightsError, on_disk
from .manifest import FORMAT, IDENTITY
from .slot import LEASE, STAGING, USED, Slot

# A lease outlives its last process by this long, which is twice a sidecar's longest back-off between restarts.
GRACE_SECONDS = 600
# The wait for a lock exceeds the 90 s or so for which an NFS server keeps a dead node's locks.
LOCK_SECONDS = 120
HOLDER = re.compile(r"(?a)\w[-.\w]{0,199}")


def sub_path(identity: str) -> str:
    """An identity's directory, relative to the cache. It is all that a serving container needs to mount."""
    return f"v{FORMAT}/{identity}"


@dataclass(frozen=True)
class Usage:
    slot: Slot
    source: str | None
    size: int
    """The size of one copy, in bytes."""
    ready: bool
    staging: list[Path]
    quarantined: dict[Path, set[str]]
    holders: set[str]
    idle_seconds: float

    @property
    def claimed(self) -> int:
        """A download counts in full from its start."""
        return self.size * (self.ready + len(self.staging) + len(self.quarantined))


class Store:
    def __init__(self, root: Path) -> None:
        self.root, self._slots = root, root / f"v{FORMAT}"
        self._trash = self._slots / "trash"

    def slot(self, identity: str) -> Slot:
        if not IDENTITY.fullmatch(identity):
            raise WeightsError(WeightsCode.INVALID_OPTIONS, f"{identity!r} is not an identity of 32 hexadecimal digits")
        return Slot(self.root / sub_path(identity))

    def slots(self) -> list[Slot]:
        return [Slot(path) for path in disk.children(self._slots) if IDENTITY.fullmatch(path.name)]

    @contextmanager
    def exclusive(self) -> Iterator[float]:
        """Keeps leases from being taken and slots from being evicted. Gives the time, by the file system's clock."""
        deadline = Deadline(LOCK_SECONDS, WeightsCode.CACHE_UNUSABLE)
        with on_disk(f"use the cache at {self.root}"):
            # The root itself is never created, so that a volume that is not mounted is not taken for an empty one.
            self._slots.mkdir(exist_ok=True)
            with disk.locked(self._slots / "store.lock", deadline, "waiting for the cache's lock") as lock:
                os.utime(lock)
                yield os.fstat(lock).st_mtime

    def survey(self, now: float) -> list[Usage]:
        """The caller must hold `exclusive`."""
        return [self._usage(slot, now) for slot in self.slots()]

    def _usage(self, slot: Slot, now: float) -> Usage:
        about, inside = slot.about(), disk.children(slot.path)
        size = about.get("size")
        if not isinstance(size, int):
            size = sum(status.st_size for status in disk.walk(slot.files).values())
        used = slot.path / USED
        return Usage(
            slot=slot,
            source=about.get("source"),
            size=size,
            ready=slot.entry in inside,
            staging=[path for path in inside if path.name.startswith(STAGING)],
            quarantined=slot.quarantined(),
            holders={path.name.removeprefix(LEASE) for path in disk.children(slot.path, LEASE) if _lives(path, now)},
            idle_seconds=now - (_modified(used) if used in inside else slot.path.stat().st_mtime),
        )

    def discard(self, path: Path) -> None:
        """Removes a path by one rename, so it is never seen half removed. The caller must hold `exclusive`."""
        try:
            self._trash.mkdir(exist_ok=True)
            path.rename(self._trash / uuid.uuid4().hex)
        except OSError:
            # A disk that is quite full has no room for the trash directory.
            shutil.rmtree(path)

    def empty_trash(self) -> None:
        for path in disk.children(self._trash):
            shutil.rmtree(path, ignore_errors=True)


def _modified(path: Path) -> float:
    # Opening the file makes NFS ask the server, whereas a plain stat may answer from a cache.
    with path.open("rb") as file:
        return os.fstat(file.fileno()).st_mtime


def _lives(lease: Path, now: float) -> bool:
    descriptor = disk.open_lock(lease)
    try:
        if not disk.try_lock(descriptor) or now - os.fstat(descriptor).st_mtime < GRACE_SECONDS:
            return True
    finally:
        os.close(descriptor)
    lease.unlink()
    return False


class Lease:
    """Keeps a slot while a process has it open, and for GRACE_SECONDS after its last renewal.

    It is on the identity, not on the entry, so it can be taken before there is anything to keep. A pod's containers
    share one, by giving the same holder.
    """

    def __init__(self, store: Store, identity: str, holder: str, counts_as_use: bool = True) -> None:
        if not HOLDER.fullmatch(holder):
            raise WeightsError(WeightsCode.INVALID_OPTIONS, "a holder is letters, digits, '-', '.' and '_'")
        self.store, self.slot, self.holder = store, store.slot(identity), holder
        self._path, self._counts_as_use = self.slot.path / f"{LEASE}{holder}", counts_as_use
        self._descriptor: int | None = None

    def renew(self) -> None:
        """Takes the lease if we do not have it."""
        with on_disk(f"take a lease in {self.store.root}"):
            if self._descriptor is None or self._path not in disk.children(self.slot.path, LEASE):
                self._take()
            os.utime(self._path)
            if self._counts_as_use:
                (self.slot.path / USED).touch()

    def _take(self) -> None:
        self.close()
        with self.store.exclusive():
            if self.slot.identity not in (slot.identity for slot in self.store.slots()):
                self.slot.path.mkdir(exist_ok=True)
            self._descriptor = disk.open_lock(self._path)
            disk.try_lock(self._descriptor, fcntl.LOCK_SH)
            os.utime(self._descriptor)

    def close(self) -> None:
        """Leaves the lease to the pod's other container, or to expire."""
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            os.close(descriptor)

    def release(self) -> None:
        # Errors are ignored, because a lease that cannot be removed expires.
        with suppress(WeightsError, OSError):
            self.close()
            with self.store.exclusive():
                self._path.unlink(missing_ok=True)
