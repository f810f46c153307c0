"""One identity's directory in a cache: its entry, and the steps that make one or set one aside."""

import json
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from . import disk
from .checksums import matches
from .deadline import Deadline
from .download import FILES, FILES_AT_ONCE, JOURNALS, pieces
from .errors import WeightsCode, WeightsError, on_disk
from .manifest import File, Json, Manifest, canonical
from .parallel import each
from .record import RECORD, Record

ENTRY, STAGING, QUARANTINE, LEASE = "entry", "staging-", "quarantine-", "lease-"
ABOUT, USED, REASON = "about.json", "used", "reason.json"


def _read_note(path: Path) -> Json:
    """Notes are only informative, so one that is lost or damaged is read as empty."""
    try:
        note = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return note if isinstance(note, dict) else {}


class Slot:
    """Whoever uses a slot holds a lease on it. Whoever changes it also holds `building`."""

    def __init__(self, path: Path) -> None:
        self.path, self.identity, self.entry = path, path.name, path / ENTRY
        self.files = self.entry / FILES

    def building(self, deadline: Deadline) -> AbstractContextManager[int]:
        return disk.locked(self.path / "build.lock", deadline, "waiting for another pod's download")

    def about(self) -> Json:
        return _read_note(self.path / ABOUT)

    def _inspect(self) -> tuple[Record, list[File]]:
        """The record, and the files that have been written to since."""
        if self.entry not in disk.children(self.path):
            raise WeightsError(WeightsCode.MISS, f"{self.identity} is not in the cache")
        try:
            record = Record.loads((self.entry / RECORD).read_bytes(), self.identity)
            found = disk.walk(self.files)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            raise WeightsError(WeightsCode.CORRUPT_ENTRY, "the entry lacks its record or its files") from error
        # Engines load whatever matches a pattern, so a stray file is as bad as a missing one.
        if odd := found.keys() ^ {file.name for file in record.files}:
            raise WeightsError(
                WeightsCode.CORRUPT_ENTRY, f"{min(odd)} is {'stray' if min(odd) in found else 'missing'}"
            )
        for file in record.files:
            if not stat.S_ISREG(found[file.name].st_mode) or found[file.name].st_size != file.size:
                raise WeightsError(WeightsCode.CORRUPT_ENTRY, f"{file.name} is not a file of {file.size:,} bytes")
        return record, [file for file in record.files if found[file.name].st_mtime_ns != record.times.get(file.name)]

    def check(self) -> None:
        """Checks the entry by its files' sizes and times, which needs no lock."""
        if touched := self._inspect()[1]:
            raise WeightsError(WeightsCode.CORRUPT_ENTRY, f"{touched[0].name} has been written to")

    def verify(self, deadline: Deadline, everything: bool) -> None:
        """Hashes every file, or only those whose time has changed. A copied or restored volume thus stays usable."""
        record, touched = self._inspect()
        times, stop = self._times(self.entry), deadline.branch()

        def hash_file(file: File) -> None:
            def read() -> Iterator[bytes]:
                for piece in pieces(self.files / file.name, 0, file.size):
                    stop.check(f"hashing {file.name}")
                    yield piece

            assert file.checksum is not None
            if not matches(file.checksum, file.size, read()):
                raise WeightsError(
                    WeightsCode.CORRUPT_ENTRY, f"{file.name} fails its {file.checksum.algorithm} checksum"
                )

        each(hash_file, record.files if everything else touched, FILES_AT_ONCE, stop)
        if touched:
            disk.write(self.entry / RECORD, replace(record, times=times).dumps())

    @staticmethod
    def _times(copy: Path) -> dict[str, int]:
        return {name: status.st_mtime_ns for name, status in disk.walk(copy / FILES).items()}

    def stage(self, manifest: Manifest) -> Path:
        """Returns a staging folder. An earlier builder's is renamed, which stops that builder if it still runs."""
        disk.write(self.path / ABOUT, canonical({"source": manifest.source, "size": manifest.size}))
        staging = self.path / f"{STAGING}{uuid.uuid4().hex}"
        if earlier := disk.children(self.path, STAGING):
            earlier[0].rename(staging)
        else:
            staging.mkdir()
        return staging

    def publish(self, staging: Path, record: Record) -> None:
        with on_disk(f"publish {self.identity}", WeightsCode.PUBLICATION_FAILED):
            for folder in {staging / FILES / parent for file in record.files for parent in Path(file.name).parents}:
                disk.sync(folder)
            disk.write(staging / RECORD, replace(record, times=self._times(staging)).dumps())
            disk.sync(staging)
            staging.rename(self.entry)
            disk.sync(self.path)
        shutil.rmtree(self.entry / JOURNALS, ignore_errors=True)

    def quarantine(self, why: WeightsError, finder: str) -> None:
        """Moves the entry aside. It stays while pods may have it open, since on NFS removal would break their reads."""
        with on_disk(f"quarantine {self.identity}", WeightsCode.QUARANTINE_FAILED):
            holders = {lease.name.removeprefix(LEASE) for lease in disk.children(self.path, LEASE)} - {finder}
            aside = self.path / f"{QUARANTINE}{uuid.uuid4().hex}"
            aside.mkdir()
            disk.write(aside / REASON, canonical({"failure": why.to_json(), "holders": sorted(holders)}))
            self.entry.rename(aside / ENTRY)

    def quarantined(self) -> dict[Path, set[str]]:
        """Each copy that was set aside, and who held a lease then."""
        return {
            aside: set(_read_note(aside / REASON).get("holders", ()))
            for aside in disk.children(self.path, QUARANTINE)
            if ENTRY in (path.name for path in disk.children(aside))
        }
