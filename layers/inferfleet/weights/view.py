"""The pod's own directory through which the engine finds the weights, wherever they turned out to be.

model     a link to the files; absent after a fall-back
hub/      a Hugging Face cache that holds links to them; empty after a fall-back, for the engine to fill
location  one line for a launcher script: that link's path, or the source after a fall-back
"""

import os
from pathlib import Path

from .errors import WeightsCode, on_disk
from .manifest import Manifest

MODEL, HUB, LOCATION = "model", "hub", "location"


def _link(link: Path, target: Path | None) -> None:
    # An init container runs again after a node's restart, and may then find the weights elsewhere.
    link.unlink(missing_ok=True)
    if target:
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)


def present(view: Path, manifest: Manifest, files: Path | None) -> None:
    """With no `files`, leaves the engine to load the source itself."""
    with on_disk(f"prepare {view}", WeightsCode.HANDOVER_FAILED):
        (view / HUB).mkdir(parents=True, exist_ok=True)
        _link(view / MODEL, files)
        (view / LOCATION).write_text(f"{view / MODEL if files else manifest.source}\n", encoding="utf-8")
        if manifest.commit:
            repository = view / HUB / f"models--{manifest.source.replace('/', '--')}"
            for file in manifest.files:
                _link(repository / "snapshots" / manifest.commit / file.name, files / file.name if files else None)
            # An offline loader that is not told the revision asks for `main`.
            (repository / "refs").mkdir(parents=True, exist_ok=True)
            _link(repository / "refs" / "main", None)
            (repository / "refs" / "main").write_text(manifest.commit, encoding="utf-8")
        # The engine may run as another user, and adds to this cache.
        for folder, _, _ in os.walk(view / HUB):
            Path(folder).chmod(0o777)
