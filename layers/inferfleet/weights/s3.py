"""Reads ranges of S3 objects, and gives S3's errors a type."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any

import urllib3
from botocore import exceptions
from botocore.config import Config
from botocore.session import get_session

from .errors import WeightsCode, WeightsError
from .manifest import File, Json, split_s3
from .origin import CONNECT_SECONDS, PIECE, READ_SECONDS, require_range

_BY_CODE = {
    "ExpiredToken": WeightsCode.UNAVAILABLE,
    "RequestTimeTooSkewed": WeightsCode.UNAVAILABLE,
    "KMS.ThrottlingException": WeightsCode.UNAVAILABLE,
    "ThrottlingException": WeightsCode.UNAVAILABLE,
    "Throttling": WeightsCode.UNAVAILABLE,
    "IDPCommunicationError": WeightsCode.UNAVAILABLE,
    "RequestTimeout": WeightsCode.TIMEOUT,
    "NoSuchVersion": WeightsCode.SOURCE_CHANGED,
    "BadDigest": WeightsCode.UNAVAILABLE,
}
_BY_STATUS = {
    400: WeightsCode.ACCESS_DENIED,
    401: WeightsCode.ACCESS_DENIED,
    403: WeightsCode.ACCESS_DENIED,
    404: WeightsCode.NOT_FOUND,
    412: WeightsCode.SOURCE_CHANGED,
    416: WeightsCode.SOURCE_CHANGED,
}
_TIMEOUTS = exceptions.ConnectTimeoutError, exceptions.ReadTimeoutError, urllib3.exceptions.TimeoutError


def config(connections: int) -> Config:
    """botocore must neither retry nor check sums: we retry from the byte that failed, and check the manifest's."""
    return Config(
        connect_timeout=CONNECT_SECONDS,
        read_timeout=READ_SECONDS,
        max_pool_connections=connections,
        retries={"mode": "standard", "total_max_attempts": 1},
        response_checksum_validation="when_required",
    )


def connect(connections: int) -> Any:
    with calling("S3"):
        return get_session().create_client("s3", config=config(connections))


@contextmanager
def calling(what: str) -> Iterator[None]:
    try:
        yield
    except exceptions.ClientError as error:
        code = error.response.get("Error", {}).get("Code", "")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        ours = _BY_CODE.get(code) or _BY_STATUS.get(status, WeightsCode.UNAVAILABLE)
        raise WeightsError(ours, f"{what}: {code}: {error.response.get('Error', {}).get('Message', '')}") from error
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError) as error:
        raise WeightsError(WeightsCode.ACCESS_DENIED, f"{what}: there are no AWS credentials") from error
    except _TIMEOUTS as error:
        raise WeightsError(WeightsCode.TIMEOUT, f"{what}: no answer in time") from error
    except (exceptions.BotoCoreError, urllib3.exceptions.HTTPError, OSError) as error:
        raise WeightsError(WeightsCode.UNAVAILABLE, f"{what}: {error}") from error


def pins(file: File) -> Json:
    """Returns the arguments that pin a read. In a bucket without versions, only the ETag keeps a later upload out."""
    return {name: pin for name, pin in (("VersionId", file.version), ("IfMatch", file.etag)) if pin}


class Objects:
    """The objects under a URL. Unless `pinned` they are copies, whose versions and ETags are not the manifest's."""

    def __init__(self, client: Any, url: str, pinned: bool = True) -> None:
        self._client, self._pinned = client, pinned
        self.bucket, self._prefix = split_s3(url)

    def key(self, name: str) -> str:
        return f"{self._prefix}/{name}" if self._prefix else name

    def read(self, file: File, start: int, end: int) -> Generator[bytes, None, None]:
        key, exactly = self.key(file.name), pins(file) if self._pinned else {}
        with calling(f"s3://{self.bucket}/{key}"):
            answer = self._client.get_object(Bucket=self.bucket, Key=key, Range=f"bytes={start}-{end - 1}", **exactly)
            with closing(answer["Body"]) as body:
                require_range(file, start, end, answer.get("ContentRange"), answer.get("ContentLength"))
                while piece := body.read(PIECE):
                    yield piece
