"""Finds or makes a local copy: a cache, then the mirror, then the source. `errors.RULES` decides each turn."""

import logging
import shutil
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .capacity import Limits, reserve
from .deadline import Deadline
from .download import download
from .errors import Step, WeightsCode, WeightsError, on_disk
from .manifest import File, Manifest
from .origin import Origin
from .record import Record
from .remotes import Remotes
from .store import Lease

PROGRESS_SECONDS = 10

log = logging.getLogger("weights")


class Resolution:
    def __init__(
        self, manifest: Manifest, remotes: Remotes, limits: Limits, deadline: Deadline, from_source: bool = True
    ) -> None:
        self._manifest, self._remotes, self._limits, self._deadline = manifest, remotes, limits, deadline
        self._from_source = from_source
        self._counting, self._logged = threading.Lock(), time.monotonic()
        self.downloaded = 0
        self.setbacks: list[WeightsError] = []
        """The errors that a later step recovered from."""

    def run(self, leases: Sequence[Lease]) -> tuple[Lease, str]:
        """The lease whose slot has the weights, and where they came from: cache, mirror or source."""
        self._manifest.require_within(self._limits.max_model_bytes)
        for lease in leases:
            # Errors are ignored here because they recur in `_fill`, which holds the lock needed to act on them.
            with suppress(WeightsError, OSError):
                lease.renew()
                lease.slot.check()
                return lease, "cache"
        for lease in leases[:-1]:
            try:
                return lease, self._fill(lease)
            except WeightsError as error:
                self._go_on(error, error.rule.last, Step.NEXT_CACHE)
        return leases[-1], self._fill(leases[-1])

    def _go_on(self, error: WeightsError, step: Step | None, *possible: Step) -> None:
        if step not in possible:
            raise error
        if error.code is not WeightsCode.MISS:
            log.warning("%s: %s; next: %s", error.code, error.message, step)
            self.setbacks.append(error)

    def _fill(self, lease: Lease) -> str:
        lease.renew()
        slot = lease.slot
        with on_disk(f"fill the cache at {lease.store.root}"), slot.building(self._deadline):
            if self._examine(lease) is Step.USE:
                return "cache"
            staging = reserve(lease.store, slot, self._manifest, self._limits)
            try:
                with on_disk(f"write to {lease.store.root}"):
                    record, origin = self._produce(staging)
                slot.publish(staging, record)
            except WeightsError as error:
                # A partial download is kept only if the transfer was cut short, since the next attempt can resume it.
                if error.code not in (WeightsCode.TIMEOUT, WeightsCode.UNAVAILABLE, WeightsCode.BUILD_TIMEOUT):
                    shutil.rmtree(staging, ignore_errors=True)
                raise
            return origin

    def _examine(self, lease: Lease) -> Step | None:
        try:
            lease.slot.verify(self._deadline, everything=False)
        except WeightsError as error:
            self._go_on(error, error.rule.in_cache, Step.TRY_MIRROR, Step.QUARANTINE)
            if error.rule.in_cache is Step.QUARANTINE:
                lease.slot.quarantine(error, lease.holder)
            return error.rule.in_cache
        return Step.USE

    def _produce(self, staging: Path) -> tuple[Record, str]:
        if self._remotes.mirror:
            try:
                return self._download(*self._remotes.mirrored(self._manifest, self._deadline), staging), "mirror"
            except WeightsError as error:
                self._go_on(error, error.rule.in_mirror, Step.PRODUCE)
        if not self._from_source:
            raise WeightsError(WeightsCode.MISS, f"no cache or mirror could give {self._manifest.source}")
        return self._download(self._remotes.source(self._manifest), self._manifest.files, staging), "source"

    def _download(self, origin: Origin, files: Sequence[File], staging: Path) -> Record:
        computed = download(files, origin, staging, self._remotes.connections, self._deadline, self._received)
        return Record.of(self._manifest, computed)

    def _received(self, count: int) -> None:
        with self._counting:
            self.downloaded += count
            if time.monotonic() - self._logged >= PROGRESS_SECONDS:
                self._logged = time.monotonic()
                log.info("downloaded %d MB; the model has %d", self.downloaded // 10**6, self._manifest.size // 10**6)
