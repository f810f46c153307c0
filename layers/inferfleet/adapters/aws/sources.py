"""Pins a `model_source` to a manifest: a commit or object versions, with sizes and checksums."""

import base64
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any
from urllib.parse import quote

import boto3

from inferfleet.adapters.aws.buckets import Bucket
from inferfleet.decide.render.weight_files import worth_loading
from inferfleet.model.api.weights import is_s3
from inferfleet.model.base import Json
from inferfleet.model.failure import Code, FailureError
from inferfleet.weights import s3
from inferfleet.weights.checksums import Checksum
from inferfleet.weights.deadline import Deadline
from inferfleet.weights.errors import WeightsCode, WeightsError
from inferfleet.weights.hub import Hub, Snapshot
from inferfleet.weights.manifest import COMMIT, REPOSITORY, File, Manifest, split_s3
from inferfleet.weights.origin import Origin, with_retries
from inferfleet.weights.parallel import each

THREADS = 16
# A listing may be this many times longer than the files that are kept of it.
LISTED_PER_KEPT = 10
PARTS_SAMPLED = 8
# These are in order of preference. Pods compute the slow ones in Python, so an MD5 ETag goes before them.
_FAST = "sha256", "sha512", "sha1", "crc32", "md5"
_SLOW = "crc64nvme", "crc32c"


@dataclass(frozen=True)
class Bounds:
    max_files: int = 1000
    max_bytes: int | None = None
    seconds: float = 60


@contextmanager
def as_failures() -> Iterator[None]:
    """Raises the weight runtime's errors as the product's."""
    try:
        yield
    except WeightsError as error:
        raise FailureError(Code(error.code), error.message) from error


def s3_client(session: boto3.Session, region: str | None = None) -> Any:
    return session.client("s3", region_name=region, config=s3.config(THREADS))


class Sources:
    def __init__(self, s3_client: Any, hub_endpoint: str | None = None, hub_token: str | None = None) -> None:
        self._s3 = s3_client
        with as_failures():
            self._hub = Hub(hub_endpoint, hub_token, THREADS)

    def pin(self, model_source: str, bounds: Bounds | None = None, only: Sequence[str] = ()) -> Manifest:
        """`only` holds patterns of the file names to fetch, and replaces the default choice of files."""
        bounds = bounds or Bounds()
        deadline = Deadline(bounds.seconds, WeightsCode.TIMEOUT)
        with as_failures():
            if is_s3(model_source):
                manifest = _S3Source(self._s3, model_source, deadline).pin(bounds, only)
            else:
                manifest = _pin_model(self._hub, model_source, bounds, only, deadline)
            manifest.require_within(bounds.max_bytes)
        return manifest

    def origin(self, manifest: Manifest) -> Origin:
        if manifest.commit:
            return Snapshot(self._hub, manifest.source, manifest.commit)
        return s3.Objects(self._s3, manifest.source)


def _listed(source: str, found: Iterator[tuple[str, Json]], bounds: Bounds) -> dict[str, Json]:
    most = bounds.max_files * LISTED_PER_KEPT
    listed = list(islice(found, most + 1))
    if len(listed) > most:
        raise WeightsError(WeightsCode.TOO_LARGE, f"{source} has more than {most:,} files; name one model's directory")
    return {name: about for name, about in listed if name and not name.endswith("/")}


def _chosen(source: str, listed: dict[str, Json], bounds: Bounds, only: Sequence[str]) -> list[str]:
    names = worth_loading(listed, only)
    if not names:
        raise WeightsError(WeightsCode.NOT_FOUND, f"{source} has no files to load")
    if len(names) > bounds.max_files:
        raise WeightsError(
            WeightsCode.TOO_LARGE, f"{source} has {len(names):,} files; the limit is {bounds.max_files:,}"
        )
    return names


def _pin_model(hub: Hub, source: str, bounds: Bounds, only: Sequence[str], deadline: Deadline) -> Manifest:
    repository, _, revision = source.partition("@")
    if not REPOSITORY.fullmatch(repository) or revision in (".", ".."):
        raise WeightsError(WeightsCode.INVALID_OPTIONS, f"{source!r} is not a Hugging Face id")

    def tree(commit: str) -> Iterator[tuple[str, Json]]:
        for page in hub.pages(f"models/{repository}/tree/{commit}?recursive=true", source):
            deadline.check(f"listing {source}")
            yield from ((item["path"] + ("" if item["type"] == "file" else "/"), item) for item in page)

    def attempt() -> Manifest:
        try:
            about = next(hub.pages(f"models/{repository}/revision/{quote(revision or 'main', safe='')}", source))
            if not COMMIT.fullmatch(commit := about["sha"]):
                raise ValueError(commit)
            listed = _listed(source, tree(commit), bounds)
            names = _chosen(source, listed, bounds, only)
            if about.get("gated"):
                # Anyone may list a gated model and read its card, so only asking for a weight file proves access.
                hub.locate(repository, commit, max(names, key=lambda name: listed[name]["size"]))
            return Manifest(repository, tuple(_model_file(listed[name]) for name in names), commit)
        except (LookupError, TypeError, ValueError) as error:
            raise WeightsError(
                WeightsCode.UNAVAILABLE, f"{source}: the answer is not that of a Hugging Face hub"
            ) from error

    return with_retries(attempt, deadline)


def _model_file(item: Json) -> File:
    # The id of a file in LFS is that of its pointer, not of its bytes.
    if large := item.get("lfs"):
        return File(item["path"], large["size"], Checksum("sha256", large["oid"]))
    return File(item["path"], item["size"], Checksum("git-sha1", item["oid"]))


class _S3Source:
    def __init__(self, client: Any, url: str, deadline: Deadline) -> None:
        name, self._prefix = split_s3(url)
        self._bucket, self._url, self._deadline = Bucket(client, name, deadline), url, deadline

    def _head(self, key: str, **arguments: Any) -> Json:
        return self._bucket.call("head_object", Key=key, **arguments)

    def _objects(self) -> Iterator[tuple[str, Json]]:
        prefix = f"{self._prefix}/" if self._prefix else ""
        return ((item["Key"].removeprefix(prefix), item) for item in self._bucket.objects(prefix))

    def pin(self, bounds: Bounds, only: Sequence[str]) -> Manifest:
        folder, listed = self._prefix, _listed(self._url, self._objects(), bounds)
        if not listed and self._prefix and not self._url.endswith("/"):
            folder, _, name = self._prefix.rpartition("/")
            head = self._head(self._prefix)
            listed = {name: {"Key": self._prefix, "ETag": head["ETag"]}}
        names = _chosen(self._url, listed, bounds, only)
        try:
            files = each(lambda name: self._file(name, listed[name]), names, THREADS, self._deadline)
        except WeightsError as error:
            if error.code in (WeightsCode.SOURCE_CHANGED, WeightsCode.NOT_FOUND):
                raise WeightsError(WeightsCode.UNAVAILABLE, f"{self._url} changed while it was being pinned") from error
            raise
        return Manifest(f"s3://{self._bucket.name}/{folder}".rstrip("/"), tuple(files))

    def _file(self, name: str, listed: Json) -> File:
        key = listed["Key"]
        head = self._head(key, IfMatch=listed["ETag"], ChecksumMode="ENABLED")
        archived = head.get("StorageClass") in ("GLACIER", "DEEP_ARCHIVE") or "ArchiveStatus" in head
        if archived and 'ongoing-request="false"' not in head.get("Restore", ""):
            raise WeightsError(
                WeightsCode.ACCESS_DENIED, f"s3://{self._bucket.name}/{key} is archived; restore it first"
            )
        # The version "null" pins nothing, because the next upload replaces it.
        version = None if head.get("VersionId") == "null" else head.get("VersionId")
        file = File(name, head["ContentLength"], None, head["ETag"], version)
        for algorithm, value, count in self._checksums(head):
            parts = self._parts(key, file, count) if count else ()
            if parts is not None:
                return replace(file, checksum=Checksum(algorithm, value, parts))
        return file

    def _checksums(self, head: Json) -> Iterator[tuple[str, str, int]]:
        """Yields the usable checksums, best first: algorithm, value, and number of parts (0 for a whole file)."""
        etag, _, etag_parts = head["ETag"].strip('"').partition("-")
        uploaded_parts = int(etag_parts) if etag_parts.isdecimal() else 0

        def additional(algorithms: tuple[str, ...]) -> Iterator[tuple[str, str, int]]:
            for algorithm in algorithms:
                value, _, parts = head.get(f"Checksum{algorithm.upper()}", "").partition("-")
                kind = head.get("ChecksumType")
                # Some stores do not say what a multipart upload's checksum covers, and a guess could fail good bytes.
                if value and (parts or kind or not uploaded_parts):
                    count = int(parts) if parts else uploaded_parts if kind == "COMPOSITE" else 0
                    yield algorithm, base64.b64decode(value).hex(), count

        yield from additional(_FAST)
        # Under KMS or a customer's key, and in a directory bucket, an ETag only looks like an MD5.
        plain = head.get("ServerSideEncryption", "AES256") == "AES256" and "SSECustomerAlgorithm" not in head
        if plain and not self._bucket.name.endswith("--x-s3") and re.fullmatch(r"[0-9a-f]{32}", etag):
            yield "md5", etag, uploaded_parts
        yield from additional(_SLOW)

    def _parts(self, key: str, file: File, count: int) -> tuple[tuple[int, int], ...] | None:
        """Returns runs of (part size, count). Parts are nearly always equal, so a sample of them is tried first."""
        sizes: dict[int, int] = {}

        def ask(number: int) -> None:
            sizes[number] = self._head(key, PartNumber=number, **s3.pins(file))["ContentLength"]

        for number in {1 + step * (count - 1) // (PARTS_SAMPLED - 1) for step in range(PARTS_SAMPLED)}:
            ask(number)
        layout = [sizes[1]] * (count - 1) + [sizes[count]]
        if sum(layout) != file.size or any(layout[number - 1] != size for number, size in sizes.items()):
            # A store that ignores the part number answers with the whole object.
            if sizes[1] == file.size:
                return None
            each(ask, set(range(1, count + 1)) - sizes.keys(), THREADS, self._deadline.branch())
            layout = [sizes[number] for number in range(1, count + 1)]
        return tuple((size, len(list(run))) for size, run in groupby(layout))
