"""A source pinned to exact bytes. Its hash is the weights' identity."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from .checksums import ALGORITHMS, Checksum
from .errors import WeightsCode, WeightsError

FORMAT = 1
IDENTITY = re.compile(r"[0-9a-f]{32}")
COMMIT = re.compile(r"[0-9a-f]{40}")
REPOSITORY = re.compile(r"(?a)\w[-.\w]{0,95}(/\w[-.\w]{0,95})?")
S3_URL = re.compile(r"s3://([a-z0-9][-.a-z0-9]{1,62})(?:/(.*))?")
MOST_PARTS = 10_000

Json = dict[str, Any]


def canonical(document: Any) -> str:
    return json.dumps(document, sort_keys=True, separators=(",", ":"))


def split_s3(url: str) -> tuple[str, str]:
    """The bucket, and the key or prefix with no slash at its end."""
    if not (found := S3_URL.fullmatch(url)):
        raise WeightsError(WeightsCode.INVALID_OPTIONS, f"{url!r} is not s3://bucket/prefix")
    return found[1], (found[2] or "").rstrip("/")


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise WeightsError(WeightsCode.CORRUPT_MANIFEST, otherwise)


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 62


@contextmanager
def parsing(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise WeightsError(WeightsCode.CORRUPT_MANIFEST, f"{what} is malformed: {error!r}") from error


def require_format(document: Json, what: str) -> None:
    if document["format"] != FORMAT:
        message = f"{what} has format {document['format']!r}, and this release reads {FORMAT}"
        raise WeightsError(WeightsCode.INCOMPATIBLE_MANIFEST, message)


@dataclass(frozen=True)
class File:
    name: str
    size: int
    checksum: Checksum | None = None
    """None when S3 has nothing that can be recomputed."""
    etag: str | None = None
    version: str | None = None

    def __post_init__(self) -> None:
        plain = self.name.isprintable() and "\\" not in self.name and len(self.name.encode()) <= 1024
        _require(
            plain and all(part not in ("", ".", "..") and len(part.encode()) <= 255 for part in self.name.split("/")),
            f"the file name {self.name[:100]!r} is not a plain relative path",
        )
        _require(_is_count(self.size), f"{self.name} has no valid size")
        _require(all(isinstance(pin, str | None) for pin in (self.etag, self.version)), f"{self.name} has a bad pin")
        _require(self.checksum or self.etag, f"{self.name} has neither a checksum nor an ETag")
        if checksum := self.checksum:
            if checksum.algorithm not in ALGORITHMS:
                raise WeightsError(WeightsCode.INCOMPATIBLE_MANIFEST, f"{self.name} has a checksum of an unknown kind")
            _require(re.fullmatch(r"[0-9a-f]{8,128}", checksum.value), f"{self.name} has a malformed checksum")
            _require(
                all(_is_count(size) and _is_count(count) for size, count in checksum.parts)
                and sum(count for _, count in checksum.parts) <= MOST_PARTS
                and (not checksum.parts or sum(size * count for size, count in checksum.parts) == self.size),
                f"the parts of {self.name} do not add up to its size",
            )

    def to_json(self) -> Json:
        optional: Json = {"etag": self.etag, "version": self.version}
        if self.checksum:
            optional["checksum"] = f"{self.checksum.algorithm}:{self.checksum.value}"
            optional["parts"] = [list(run) for run in self.checksum.parts]
        return {"name": self.name, "size": self.size} | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_json(cls, document: Json) -> Self:
        checksum = None
        if "checksum" in document:
            algorithm, value = document["checksum"].split(":")
            checksum = Checksum(algorithm, value, tuple((size, count) for size, count in document.get("parts", ())))
        return cls(document["name"], document["size"], checksum, document.get("etag"), document.get("version"))


@dataclass(frozen=True)
class Manifest:
    source: str
    """A Hugging Face id, or the S3 URL that the files' names are relative to."""
    files: tuple[File, ...]
    commit: str | None = None
    """Only a Hugging Face source has a commit."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "files", tuple(sorted(self.files, key=lambda file: file.name)))
        if self.commit is None:
            _require(S3_URL.fullmatch(self.source), "the source is not an S3 URL, and has no commit")
        else:
            _require(REPOSITORY.fullmatch(self.source) and COMMIT.fullmatch(self.commit), "bad model id or commit")
        names = {file.name for file in self.files}
        _require(names, "the manifest has no files")
        _require(len(names) == len(self.files), "the manifest names a file twice")
        folders = {name[: slash.start()] for name in names for slash in re.finditer("/", name)}
        _require(not names & folders, f"{min(names & folders, default='')} is both a file and a directory")

    @cached_property
    def identity(self) -> str:
        return hashlib.sha256(self.dumps().encode()).hexdigest()[:32]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def require_within(self, max_bytes: int | None) -> None:
        if max_bytes is not None and self.size > max_bytes:
            raise WeightsError(
                WeightsCode.TOO_LARGE, f"{self.source} has {self.size:,} bytes; the limit is {max_bytes:,}"
            )

    def to_json(self) -> Json:
        files = [file.to_json() for file in self.files]
        return {"format": FORMAT, "source": self.source, "commit": self.commit, "files": files}

    def dumps(self) -> str:
        return canonical(self.to_json())

    @classmethod
    def from_json(cls, document: Json) -> Self:
        with parsing("the manifest"):
            require_format(document, "the manifest")
            return cls(document["source"], tuple(map(File.from_json, document["files"])), document.get("commit"))

    @classmethod
    def loads(cls, text: str | bytes) -> Self:
        with parsing("the manifest"):
            return cls.from_json(json.loads(text))
