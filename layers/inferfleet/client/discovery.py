"""Finds an installation's tables in the account and region at hand."""

import json
import re
from typing import Any, NamedTuple

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from inferfleet.adapters.aws.clients import client, error_code, paginated
from inferfleet.client.errors import InferfleetError
from inferfleet.model.base import Json
from inferfleet.model.resources import READ_ALIAS, prefix

# A table that `inferfleet table restore` made has the time at the end of its name.
_TABLE = re.compile(rf"{prefix('(?P<installation>.+)')}-(?P<which>endpoints|state)(?P<restored>-\d{{8}}-\d{{6}})?")
_LONG = Config(connect_timeout=5, read_timeout=130, retries={"total_max_attempts": 1})


class Tables(NamedTuple):
    installation: str | None
    endpoints: str
    state: str | None


def operate(session: boto3.Session, region: str, installation: str, request: Json) -> Json:
    functions = client(session, "lambda", region, _LONG)
    name, payload = f"{prefix(installation)}-operate", json.dumps(request)
    try:
        answer = functions.invoke(FunctionName=name, Payload=payload)
    except ClientError as error:
        if error_code(error) != "AccessDeniedException":
            raise
        try:
            answer = functions.invoke(FunctionName=f"{name}:{READ_ALIAS}", Payload=payload)
        except ClientError:
            raise error from None
    result: Json = json.load(answer["Payload"])
    if "FunctionError" in answer:
        raise InferfleetError(f"the operate function failed: {result.get('errorType')}: {result.get('errorMessage')}")
    return result


def _only_installation(tables: list[re.Match[str]], region: str) -> str:
    found = list(dict.fromkeys(one["installation"] for one in tables if one["which"] == "endpoints"))
    if not found:
        raise InferfleetError(
            f"no installation in {region}; give its home region with --home-region, or name a --table"
        )
    if len(found) > 1:
        raise InferfleetError(f"{region} has the installations {', '.join(found)}; choose one with --installation")
    return found[0]


def find_tables(session: boto3.Session, dynamodb: Any, installation: str | None, table: str | None) -> Tables:
    """A restore leaves the old table beside the new one, and then only the installation knows which it uses."""
    region, listed = dynamodb.meta.region_name, []
    if table:
        installation = installation or (found["installation"] if (found := _TABLE.fullmatch(table)) else None)
    try:
        listed = (
            [] if table else list(filter(None, map(_TABLE.fullmatch, paginated(dynamodb, "list_tables", "TableNames"))))
        )
    except ClientError:
        # A writer's policy allows no listing, and reaches only the table that is in use.
        if not installation:
            raise
    installation = installation if installation or table else _only_installation(listed, region)
    if installation and any(one["restored"] and one["installation"] == installation for one in listed):
        return Tables(installation, **operate(session, region, installation, {"tables": True}))
    usual = prefix(installation or "")
    return Tables(installation, table or f"{usual}-endpoints", f"{usual}-state" if installation else None)
