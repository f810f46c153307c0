"""A region's copy of weights in S3. The record is written last, so a copy that has one is complete."""

from contextlib import closing
from typing import Any

from .deadline import Deadline
from .errors import WeightsCode, WeightsError
from .manifest import FORMAT
from .origin import with_retries
from .record import RECORD, Record
from .s3 import Objects, calling


class Mirror:
    def __init__(self, client: Any, url: str) -> None:
        self.client, self._url = client, f"{url.rstrip('/')}/v{FORMAT}"
        self.root = Objects(client, self._url)

    def files(self, identity: str) -> Objects:
        return Objects(self.client, f"{self._url}/{identity}/files", pinned=False)

    def record_key(self, identity: str) -> str:
        return self.root.key(f"{identity}/{RECORD}")

    def record(self, identity: str, deadline: Deadline) -> Record:
        def read() -> bytes:
            with calling(self._url):
                answer = self.client.get_object(Bucket=self.root.bucket, Key=self.record_key(identity))
                with closing(answer["Body"]) as body:
                    return bytes(body.read())

        try:
            return Record.loads(with_retries(read, deadline), identity)
        except WeightsError as error:
            if error.code is WeightsCode.NOT_FOUND:
                raise WeightsError(WeightsCode.MISS, f"{self._url} does not have {identity}") from error
            raise
