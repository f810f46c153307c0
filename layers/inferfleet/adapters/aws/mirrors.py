"""Fills and looks after a region's mirror of weights."""

import base64
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any

from inferfleet.adapters.aws.buckets import Bucket
from inferfleet.adapters.aws.sources import as_failures
from inferfleet.model.base import Json
from inferfleet.weights.checksums import Checksum, Digest, matches
from inferfleet.weights.deadline import Deadline
from inferfleet.weights.errors import WeightsCode, WeightsError
from inferfleet.weights.manifest import IDENTITY, MOST_PARTS, File, Manifest
from inferfleet.weights.mirror import Mirror
from inferfleet.weights.origin import Origin, stream
from inferfleet.weights.parallel import each
from inferfleet.weights.record import Record

PART = 16 << 20
THREADS = 8

Progress = Callable[[int], None]
"""A callback that gets the number of bytes done since its last call. Several threads may call it."""


@dataclass(frozen=True)
class Copy:
    identity: str
    source: str | None
    """None if the copy is incomplete, or its record is damaged."""
    size: int
    modified: datetime


def _crc32(data: bytes) -> str:
    return base64.b64encode(zlib.crc32(data).to_bytes(4, "big")).decode()


def _unheeded(_: int) -> None:
    return None


class MirrorBucket:
    def __init__(self, s3_client: Any, url: str) -> None:
        with as_failures():
            self._mirror = Mirror(s3_client, url)
        self._root = self._mirror.root
        self._bucket = Bucket(s3_client, self._root.bucket)

    def _objects(self, below: str) -> Iterator[Json]:
        return self._bucket.objects(self._root.key(below))

    def _record(self, identity: str) -> Record | None:
        try:
            return self._mirror.record(identity, Deadline())
        except WeightsError as error:
            if error.code in (WeightsCode.MISS, WeightsCode.CORRUPT_MANIFEST):
                return None
            raise

    def identities(self) -> list[str]:
        """Returns the identities of the complete copies, from the bucket's listing alone."""
        with as_failures():
            keys = {item["Key"] for item in self._objects("")}
        found = {key.removeprefix(self._root.key("")).partition("/")[0] for key in keys}
        return sorted(one for one in found if IDENTITY.fullmatch(one) and self._mirror.record_key(one) in keys)

    def push(self, manifest: Manifest, origin: Origin, progress: Progress = _unheeded) -> int:
        """Streams through memory, and skips the files that an earlier push finished. Returns the bytes sent."""
        with as_failures():
            files, record = self._mirror.files(manifest.identity), self._record(manifest.identity)
            present = {item["Key"]: item["Size"] for item in self._objects(f"{manifest.identity}/")}
            computed, sent = {}, 0
            for file in record.files if record else manifest.files:
                # An object comes to exist only after its checksum has passed.
                if file.checksum and present.get(files.key(file.name)) == file.size:
                    computed[file.name] = file.checksum
                    progress(file.size)
                else:
                    computed[file.name] = self._copy(file, origin, files.key(file.name), progress)
                    sent += file.size
            if record is None:
                body = Record.of(manifest, computed).dumps().encode()
                self._bucket.call("put_object", Key=self._mirror.record_key(manifest.identity), Body=body)
        return sent

    def _copy(self, file: File, origin: Origin, key: str, progress: Progress) -> Checksum:
        digest, stop = Digest(file.checksum, file.size), Deadline()
        size = max(PART, -(-file.size // MOST_PARTS))

        def read(start: int) -> bytes:
            return b"".join(stream(origin, file, start, min(start + size, file.size), stop))

        def checked() -> Checksum:
            if file.checksum not in (None, computed := digest.result()):
                raise WeightsError(
                    WeightsCode.CHECKSUM_MISMATCH, f"{file.name} fails its {computed.algorithm} checksum"
                )
            return computed

        if file.size <= size:
            digest.update(data := read(0))
            checksum = checked()
            self._bucket.call("put_object", Key=key, Body=data, ChecksumCRC32=_crc32(data))
            progress(file.size)
            return checksum

        begun = self._bucket.call("create_multipart_upload", Key=key, ChecksumAlgorithm="CRC32")
        upload, parts = {"Key": key, "UploadId": begun["UploadId"]}, []

        def send(start: int) -> tuple[bytes, Json]:
            data = read(start)
            part = {"PartNumber": start // size + 1, "ChecksumCRC32": _crc32(data)}
            return data, part | {"ETag": self._bucket.call("upload_part", Body=data, **upload, **part)["ETag"]}

        try:
            for data, part in _in_order(send, range(0, file.size, size), stop):
                digest.update(data)
                parts.append(part)
                progress(len(data))
            checksum = checked()
            self._bucket.call("complete_multipart_upload", MultipartUpload={"Parts": parts}, **upload)
        except BaseException:
            with suppress(WeightsError):
                self._bucket.call("abort_multipart_upload", **upload)
            raise
        return checksum

    def copies(self) -> list[Copy]:
        found, root = [], self._root.key("")
        with as_failures():
            for identity, group in groupby(self._objects(""), lambda item: item["Key"][len(root) :].partition("/")[0]):
                if IDENTITY.fullmatch(identity):
                    items, record = list(group), None
                    # A record that another release wrote, or that is misplaced, must not hide the other copies.
                    try:
                        record = self._record(identity)
                    except WeightsError as error:
                        if error.rule.stage != "validation":
                            raise
                    size = record.manifest.size if record else sum(item["Size"] for item in items)
                    modified = max(item["LastModified"] for item in items)
                    found.append(Copy(identity, record.manifest.source if record else None, size, modified))
        return found

    def verify(self, identity: str, progress: Progress = _unheeded, quarantine: bool = True) -> list[str]:
        """Returns the corrupt files' names. They and the record are removed, so pods miss and a push repairs."""
        files, stop = self._mirror.files(identity), Deadline()

        def read(file: File) -> Iterator[bytes]:
            for piece in stream(files, file, 0, file.size, stop):
                progress(len(piece))
                yield piece

        def sound(file: File) -> bool:
            assert file.checksum is not None
            return sizes.get(files.key(file.name)) == file.size and matches(file.checksum, file.size, read(file))

        with as_failures():
            expected = self._mirror.record(identity, stop).files
            sizes = {item["Key"]: item["Size"] for item in self._objects(f"{identity}/")}
            verdicts = each(sound, expected, THREADS, stop)
            corrupt = [file.name for file, passed in zip(expected, verdicts, strict=True) if not passed]
            if corrupt and quarantine:
                self._delete(identity, [files.key(name) for name in corrupt])
        return corrupt

    def prune(self, keep: Collection[str], older_than: timedelta = timedelta(days=1)) -> list[Copy]:
        """Removes the copies that are not in `keep`. The age spares a push that is under way, or not yet in use."""
        cutoff = datetime.now(UTC) - older_than
        removed = [copy for copy in self.copies() if copy.identity not in keep and copy.modified <= cutoff]
        with as_failures():
            for copy in removed:
                self._delete(copy.identity, [item["Key"] for item in self._objects(f"{copy.identity}/")])
        return removed

    def _delete(self, identity: str, keys: list[str]) -> None:
        # The record goes first, so a copy is never taken for complete while it is being removed.
        self._bucket.call("delete_object", Key=self._mirror.record_key(identity))
        each(lambda key: self._bucket.call("delete_object", Key=key), keys, THREADS, Deadline())


def _in_order(send: Callable[[int], tuple[bytes, Json]], starts: range, stop: Deadline) -> Iterator[tuple[bytes, Json]]:
    """At most THREADS parts are in memory, however far ahead the others could run."""
    window: deque[Future[tuple[bytes, Json]]] = deque()
    with ThreadPoolExecutor(THREADS) as pool:
        try:
            for start in starts:
                window.append(pool.submit(send, start))
                if len(window) == THREADS:
                    yield window.popleft().result()
            while window:
                yield window.popleft().result()
        finally:
            stop.cancel()
