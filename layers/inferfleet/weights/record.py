"""What is written beside a complete, verified copy, in a cache or a mirror."""

import json
from dataclasses import dataclass, field, replace
from typing import Self

from .checksums import Checksum
from .errors import WeightsCode, WeightsError
from .manifest import FORMAT, File, Manifest, canonical, parsing, require_format

RECORD = "record.json"


@dataclass(frozen=True)
class Record:
    manifest: Manifest
    sha256: dict[str, str]
    """The hashes of the files whose source gave no checksum, as those files were first read."""
    times: dict[str, int] = field(default_factory=dict)
    """Modification times in nanoseconds. A mirror has none."""

    @property
    def files(self) -> list[File]:
        """The manifest's files, each with a checksum."""
        return [
            file if file.checksum else replace(file, checksum=Checksum("sha256", self.sha256[file.name]))
            for file in self.manifest.files
        ]

    @classmethod
    def of(cls, manifest: Manifest, computed: dict[str, Checksum]) -> Self:
        return cls(manifest, {file.name: computed[file.name].value for file in manifest.files if not file.checksum})

    def dumps(self) -> str:
        about = {"format": FORMAT, "identity": self.manifest.identity, "manifest": self.manifest.to_json()}
        return canonical(about | {"sha256": self.sha256, "times": self.times})

    @classmethod
    def loads(cls, text: bytes, identity: str) -> Self:
        with parsing("the stored record"):
            document = json.loads(text)
            require_format(document, "the stored record")
            record = cls(Manifest.from_json(document["manifest"]), dict(document["sha256"]), dict(document["times"]))
            if record.manifest.identity != document["identity"] or not record.files:
                raise ValueError("its manifest does not hash to its identity")
        # A valid record under the wrong identity was put there by someone, so it is not treated as corrupt.
        if record.manifest.identity != identity:
            message = f"{identity} holds {record.manifest.identity}, from {record.manifest.source}"
            raise WeightsError(WeightsCode.IDENTITY_COLLISION, message)
        return record
