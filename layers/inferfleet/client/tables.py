"""Restores one of an installation's tables. DynamoDB restores into a new one, with no stream, TTL or backups."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal

from botocore.exceptions import ClientError

from inferfleet.adapters.aws.clients import error_code
from inferfleet.client.errors import InferfleetError
from inferfleet.model.api.settings import ExistingTable, Settings
from inferfleet.model.base import Json
from inferfleet.model.resources import EXPIRY, Resources

Which = Literal["endpoints", "state"]
KEYS = {"endpoints": ["endpoint_name"], "state": ["pk", "sk"]}
STREAM = {"StreamEnabled": True, "StreamViewType": "NEW_AND_OLD_IMAGES"}
POLL_SECONDS = 5


def start_restore(dynamodb: Any, settings: Settings, which: Which, at: datetime | None, backup: str | None) -> str:
    """Returns the new table's name. With neither a time nor a backup's ARN, it is restored as late as possible."""
    resources = Resources(settings)
    name = f"{resources.prefix}-{which}-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    if backup:
        dynamodb.restore_table_from_backup(TargetTableName=name, BackupArn=backup)
    else:
        source = resources.state_table if which == "state" else resources.endpoints_table
        when = {"RestoreDateTime": at} if at else {"UseLatestRestorableTime": True}
        dynamodb.restore_table_to_point_in_time(SourceTableName=source, TargetTableName=name, **when)
    return name


def _active(dynamodb: Any, name: str) -> Json:
    while (table := dynamodb.describe_table(TableName=name)["Table"])["TableStatus"] in ("CREATING", "UPDATING"):
        time.sleep(POLL_SECONDS)
    return dict(table)


def _when_ready(call: Callable[[], object]) -> None:
    """For a while after a restore, DynamoDB is still setting up the new table's backups."""
    while True:
        try:
            call()
            return
        except ClientError as error:
            if error_code(error) != "ContinuousBackupsUnavailableException":
                raise
        time.sleep(POLL_SECONDS)


def prepare(dynamodb: Any, settings: Settings, which: Which, name: str) -> ExistingTable:
    """Waits for the table, and gives it whatever it lacks of what the stack's own has. It may be run again."""
    table = _active(dynamodb, name)
    if (keys := [key["AttributeName"] for key in table["KeySchema"]]) != KEYS[which]:
        raise InferfleetError(f"{name} is no {which} table: its keys are {', '.join(keys)}")
    stream = table.get("StreamSpecification", {})
    if stream.get("StreamEnabled") and stream != STREAM:
        raise InferfleetError(f"{name} has a stream of {stream['StreamViewType']}; turn that off, and run this again")
    if stream != STREAM:
        dynamodb.update_table(TableName=name, StreamSpecification=STREAM)
    if not _active(dynamodb, name).get("DeletionProtectionEnabled"):
        dynamodb.update_table(TableName=name, DeletionProtectionEnabled=True)
    expiry = dynamodb.describe_time_to_live(TableName=name)["TimeToLiveDescription"]
    if which == "state" and expiry["TimeToLiveStatus"] == "DISABLED":
        dynamodb.update_time_to_live(TableName=name, TimeToLiveSpecification={"Enabled": True, "AttributeName": EXPIRY})
    recovery = {"PointInTimeRecoveryEnabled": True}
    _when_ready(lambda: dynamodb.update_continuous_backups(TableName=name, PointInTimeRecoverySpecification=recovery))
    if settings.tags:
        tags = [{"Key": key, "Value": value} for key, value in settings.tags.items()]
        dynamodb.tag_resource(ResourceArn=table["TableArn"], Tags=tags)
    return ExistingTable(name=name, stream_arn=_active(dynamodb, name)["LatestStreamArn"])
