"""Calls to one S3 bucket, with the weight runtime's retries and errors."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from inferfleet.model.base import Json
from inferfleet.weights.deadline import Deadline
from inferfleet.weights.origin import with_retries
from inferfleet.weights.s3 import calling


@dataclass(frozen=True)
class Bucket:
    client: Any
    name: str
    deadline: Deadline = field(default_factory=Deadline)

    def call(self, operation: str, **arguments: Any) -> Json:
        def attempt() -> Json:
            with calling(f"s3://{self.name}/{arguments.get('Key') or arguments['Prefix']}"):
                return dict(getattr(self.client, operation)(Bucket=self.name, **arguments))

        return with_retries(attempt, self.deadline)

    def objects(self, prefix: str) -> Iterator[Json]:
        following: Json = {}
        while True:
            page = self.call("list_objects_v2", Prefix=prefix, **following)
            yield from page.get("Contents", ())
            if not page.get("IsTruncated"):
                return
            following = {"ContinuationToken": page["NextContinuationToken"]}
