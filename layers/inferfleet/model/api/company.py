"""The values of the settings that fit an installation into a company's rules."""

import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from inferfleet.model.base import Text, Word, matching

# CloudWatch's limit on an alarm's actions.
MOST_TOPICS = 5
# These are the characters that IAM, the strictest of the services, allows in a tag.
_TAG = re.compile(r"[\w .:/=+@-]*")

Boundary = Annotated[
    Word,
    matching(
        r"(?a)(arn:[-a-z]+:iam::(\d{12}|aws):policy/)?([\w+=,.@-]+/)*[\w+=,.@-]{1,128}",
        "must be a managed policy's name or ARN",
    ),
]
TopicArn = Annotated[
    Word, matching(r"(?a)arn:[-a-z]+:sns:[-a-z0-9]+:\d{12}:[-\w]{1,256}", "must be the ARN of a standard SNS topic")
]


def _taggable(tags: dict[str, str]) -> dict[str, str]:
    for key, value in tags.items():
        if key.lower().startswith("aws:"):
            raise ValueError(f"{key}: keys that start with aws: are AWS's own")
        if not (len(key) <= 128 and 0 < len(value) <= 256 and _TAG.fullmatch(key + value)):
            allowed = "letters, digits, spaces and _.:/=+-@"
            raise ValueError(f"{key[:128]}: a key has up to 128 {allowed}, and a value from 1 to 256")
    return tags


# A resource may have 50 tags, and a pod identity or a policy of the company's may add some.
AwsTags = Annotated[dict[Word, Text], Field(max_length=40), AfterValidator(_taggable)]


class Arn(NamedTuple):
    region: str
    account: str


def parts_of(arn: str) -> Arn:
    return Arn(*arn.split(":")[3:5])
