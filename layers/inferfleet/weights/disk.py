"""File operations that mean the same on a local disk and on NFS.

Locks are the kernel's, which NFS 4 passes to the server: they end with their process, or with their node's session,
and depend on no clock. A lock file is never removed while someone may want it.
"""

import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .deadline import Deadline

LONGEST_POLL_SECONDS = 0.25


def open_lock(path: Path) -> int:
    # NFS grants a shared lock only to a reader, and an exclusive one only to a writer.
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(path: Path, deadline: Deadline, doing: str) -> Iterator[int]:
    descriptor, pause = open_lock(path), 0.005
    try:
        while not try_lock(descriptor):
            deadline.check(doing)
            deadline.sleep(pause)
            pause = min(pause * 2, LONGEST_POLL_SECONDS)
        yield descriptor
    finally:
        os.close(descriptor)


def children(folder: Path, prefix: str = "") -> list[Path]:
    """Lists a folder. That makes NFS ask the server, whereas looking up one name may answer from a cache."""
    try:
        return sorted(path for path in folder.iterdir() if path.name.startswith(prefix))
    except FileNotFoundError:
        return []


def walk(folder: Path) -> dict[str, os.stat_result]:
    """Everything below that is not a directory, by relative name. Links are not followed."""
    found: dict[str, os.stat_result] = {}
    for path in children(folder):
        with suppress(FileNotFoundError):
            if path.is_dir() and not path.is_symlink():
                found |= {f"{path.name}/{name}": status for name, status in walk(path).items()}
            # NFS keeps a removed file under such a name while it is open.
            elif not path.name.startswith(".nfs"):
                found[path.name] = path.lstat()
    return found


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write(path: Path, text: str) -> None:
    """Writes atomically, so that readers see the old text or the new, also after a power cut."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_text(text, encoding="utf-8")
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
