"""The control plane's answer to `inferfleet doctor`: whether the tables have what a restore takes from them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from botocore.exceptions import ClientError

from inferfleet.adapters.aws.clients import error_code, paginated
from inferfleet.model.api.doctor import Check, CheckResult, failed, passed, unknown
from inferfleet.model.resources import EXPIRY, Resources


def _fix(resources: Resources, table: str) -> str:
    which = "state" if table == resources.state_table else "endpoints"
    return f"inferfleet table restore {which} --restored {table}, and deploy"


def _stream(dynamodb: Any, functions: Any, resources: Resources, table: str) -> CheckResult:
    """A reader of a stream that has ended is not behind, so no alarm shows this."""
    described, fix = dynamodb.describe_table(TableName=table)["Table"], _fix(resources, table)
    specification = described.get("StreamSpecification", {})
    if not specification.get("StreamEnabled") or specification.get("StreamViewType") != "NEW_AND_OLD_IMAGES":
        return failed(f"{table} has no stream of new and old images, so changes wait for `resync`", fix)
    for handler in resources.stream_readers[table]:
        name = resources.function(handler)
        mappings = paginated(functions, "list_event_source_mappings", "EventSourceMappings", FunctionName=name)
        mapping = next((one for one in mappings if one["EventSourceArn"] == described["LatestStreamArn"]), None)
        if mapping is None:
            return failed(f"`{handler}` does not read the present stream of {table}", fix)
        if mapping["State"] != "Enabled":
            enable = f"aws lambda update-event-source-mapping --uuid {mapping['UUID']} --enabled"
            return failed(f"the trigger of `{handler}` is {mapping['State'].lower()}", enable)
        if (result := mapping.get("LastProcessingResult", "")).startswith("PROBLEM"):
            return failed(f"the last batch of `{handler}` failed: {result}", f"read the log of {name}")
    return passed(f"that of {table} is read by {' and '.join(resources.stream_readers[table])}")


def _backups(dynamodb: Any, resources: Resources, table: str) -> CheckResult:
    backups = dynamodb.describe_continuous_backups(TableName=table)["ContinuousBackupsDescription"]
    if backups.get("PointInTimeRecoveryDescription", {}).get("PointInTimeRecoveryStatus") != "ENABLED":
        return failed(f"{table} has no point-in-time recovery", _fix(resources, table))
    return passed(f"{table} has point-in-time recovery")


def _expiry(dynamodb: Any, resources: Resources, table: str) -> CheckResult:
    expiry = dynamodb.describe_time_to_live(TableName=table)["TimeToLiveDescription"]
    if expiry["TimeToLiveStatus"] not in ("ENABLED", "ENABLING") or expiry.get("AttributeName") != EXPIRY:
        return failed(f"{table} has no TTL on `{EXPIRY}`, so old events stay for ever", _fix(resources, table))
    return passed(f"old rows of {table} expire")


def check_tables(aws: Callable[[str, str], Any], resources: Resources) -> Iterator[Check]:
    home = resources.settings.home_region
    dynamodb, functions = aws("dynamodb", home), aws("lambda", home)
    checks = [
        *(("stream", partial(_stream, dynamodb, functions), table) for table in resources.stream_readers),
        *(("backups", partial(_backups, dynamodb), table) for table in resources.stream_readers),
        ("expiry", partial(_expiry, dynamodb), resources.state_table),
    ]
    for name, check, table in checks:
        try:
            result = check(resources, table)
        except ClientError as error:
            result = unknown(f"not checked for {table}: {error_code(error)}")
            if error_code(error) == "ResourceNotFoundException" and name == "stream":
                name, result = "table", failed(f"there is no table {table}", "inferfleet table restore --help")
        yield Check(region=home, function="operate", check=name, **result.model_dump())
