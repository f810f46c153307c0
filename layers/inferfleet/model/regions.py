"""What differs between AWS's regions."""

from typing import NamedTuple


class AwsPartition(NamedTuple):
    name: str
    domain: str = "amazonaws.com"
    bills_in_dollars: bool = True


COMMERCIAL = AwsPartition("aws")
# By the start of their regions' names.
_OTHERS = {
    "cn-": AwsPartition("aws-cn", "amazonaws.com.cn", bills_in_dollars=False),
    "eusc-": AwsPartition("aws-eusc", "amazonaws.eu", bills_in_dollars=False),
    "us-gov-": AwsPartition("aws-us-gov"),
}
# An account has to opt in to every commercial region that opened after these.
_IN_EVERY_ACCOUNT = (
    *("us-east-1", "us-east-2", "us-west-1", "us-west-2", "ca-central-1", "sa-east-1"),
    *("eu-central-1", "eu-north-1", "eu-west-1", "eu-west-2", "eu-west-3"),
    *("ap-northeast-1", "ap-northeast-2", "ap-northeast-3", "ap-south-1", "ap-southeast-1", "ap-southeast-2"),
)


def partition_of(region: str) -> AwsPartition:
    return next((one for start, one in _OTHERS.items() if region.startswith(start)), COMMERCIAL)


def is_isolated(region: str) -> bool:
    """Whether it is one of the air-gapped regions, such as `us-isob-east-1`."""
    return "-iso" in region


def pricing_region(region: str) -> str | None:
    """The nearest of the three regions whose Pricing API has every commercial region's prices, in dollars."""
    if partition_of(region) != COMMERCIAL:
        return None
    return {"eu": "eu-central-1", "ap": "ap-south-1"}.get(region.partition("-")[0], "us-east-1")


def sts_region(region: str, home: str) -> str:
    """Where a function assumes a role of the home account. Both accounts must have that region enabled."""
    if partition_of(region) != COMMERCIAL:
        return region
    return next((one for one in (region, home) if one in _IN_EVERY_ACCOUNT), "us-east-1")
