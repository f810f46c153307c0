"""Makes room for a download before it starts, by evicting what was least recently used."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from . import disk
from .errors import WeightsCode, WeightsError
from .manifest import Manifest
from .slot import Slot
from .store import Store, Usage


@dataclass(frozen=True)
class Limits:
    max_model_bytes: int | None = None
    max_store_bytes: int | None = None
    min_free_bytes: int = 0


@dataclass(frozen=True)
class Spare:
    """Something that may be removed."""

    path: Path
    usage: Usage
    size: int
    worthless: bool


def spares(usages: list[Usage]) -> list[Spare]:
    """Lists what may be evicted, in order: first what no pod could start from, then the longest idle."""
    found = []
    for usage in usages:
        unread = [aside for aside, holders in usage.quarantined.items() if not holders & usage.holders]
        found += [Spare(aside, usage, usage.size, worthless=True) for aside in unread]
        if not usage.holders:
            found.append(Spare(usage.slot.path, usage, usage.claimed - usage.size * len(unread), not usage.ready))
    return sorted(found, key=lambda spare: (not spare.worthless, -spare.usage.idle_seconds))


def _on_disk(path: Path) -> int:
    return sum(status.st_blocks * 512 for status in disk.walk(path).values())


def reserve(store: Store, slot: Slot, manifest: Manifest, limits: Limits) -> Path:
    """Returns the directory to download into. It evicts nothing unless that makes enough room."""
    store.empty_trash()
    with store.exclusive() as now:
        usages = store.survey(now)
        begun = any(usage.staging for usage in usages if usage.slot.identity == slot.identity)
        added = 0 if begun else manifest.size
        claimed = added + sum(usage.claimed for usage in usages)
        # Downloads under way have yet to take some of the space that is free now.
        promised = sum(
            max(0, usage.size - _on_disk(staging)) for usage in usages if usage.holders for staging in usage.staging
        )
        over = 0 if limits.max_store_bytes is None else claimed - limits.max_store_bytes
        short = added + promised + limits.min_free_bytes - shutil.disk_usage(store.root).free
        evicted: list[Path] = []
        for spare in spares(usages):
            if over > 0 or short > 0 or not spare.usage.claimed:
                freed = _on_disk(spare.path) - sum(_on_disk(path) for path in evicted if path.parent == spare.path)
                over, short = over - spare.size, short - freed
                evicted.append(spare.path)
        if over > 0:
            message = f"{manifest.size:,} bytes put {store.root} {over:,} over its limit, with all unused entries gone"
            raise WeightsError(WeightsCode.STORE_LIMIT, message)
        if short > 0:
            message = f"{store.root} is {short:,} bytes short of room for {manifest.size:,}, with unused entries gone"
            raise WeightsError(WeightsCode.NO_SPACE, message)
        for path in evicted:
            store.discard(path)
        staging = slot.stage(manifest)
    store.empty_trash()
    return staging
