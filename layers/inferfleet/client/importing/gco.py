"""Imports a Global Capacity Orchestrator's rows, which are items once the fields that only GCO knows are dropped."""

import boto3
from botocore.exceptions import ClientError

from inferfleet.adapters.aws.clients import client, error_code
from inferfleet.adapters.store.items import Items
from inferfleet.client.errors import InferfleetError, NotFoundError
from inferfleet.client.importing.result import Import, Imported
from inferfleet.model.api.item import INTENT, KEY, MIRROR, Item, desired_state
from inferfleet.model.api.spec import Canary, Spec
from inferfleet.model.base import Json, Written, is_blank

_STAMPS = ("created_at", "updated_at", "updated_by", "request_id")


def table_rows(table: str, region: str | None = None, session: boto3.Session | None = None) -> list[Json]:
    dynamodb = client(session or boto3.Session(), "dynamodb", region)
    try:
        rows = [row.item for row in Items(dynamodb, table).scan()]
    except ClientError as error:
        if error_code(error) == "ResourceNotFoundException":
            raise NotFoundError(f"there is no table {table} in {dynamodb.meta.region_name}") from error
        raise
    if any(KEY not in row for row in rows):
        raise InferfleetError(f"{table} is not a table of endpoints: its rows have no {KEY}")
    return sorted(rows, key=lambda row: str(row[KEY]))


def _known(written: Json, model: type[Written], path: str, lost: list[str]) -> Json:
    kept = {}
    for key, value in written.items():
        if is_blank(value):
            continue
        if key in model.model_fields or key == "autoscaling":
            kept[key] = value
        elif why := model.unknown_key(key, written):
            lost.append(f"{path}.{key}: {why.partition('; the fields here')[0]}")
    return kept


def from_row(row: Json, result: Import) -> None:
    if desired_state(row) == "deleted":
        result.skipped.append(f"row {row[KEY]}: it is being deleted")
        return
    endpoint = Imported({KEY: row[KEY]})
    for name, value in row.items():
        if is_blank(value) or name in (*MIRROR, *_STAMPS):
            continue
        if name in (KEY, *INTENT, "created_by"):
            endpoint.item[name] = value
        elif slip := Item.unknown_key(name, row):
            endpoint.problems.append(f"{name}: {slip}")
        else:
            endpoint.lost.append(f"{name}: an attribute that inferfleet does not read")
    if desired_state(row) in ("deploying", "running"):
        endpoint.item.pop("desired_state", None)
    if isinstance(row.get("spec"), dict):
        spec = endpoint.item["spec"] = _known(row["spec"], Spec, "spec", endpoint.lost)
        if isinstance(spec.get("canary"), dict):
            spec["canary"] = _known(spec["canary"], Canary, "spec.canary", endpoint.lost)
    result.endpoints.append(endpoint)
