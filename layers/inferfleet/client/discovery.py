"""Finds an installation's tables in the account and region at hand."""

import re
from typing import Any

from inferfleet.adapters.aws.clients import paginated
from inferfleet.client.errors import InferfleetError
from inferfleet.model.resources import prefix

_ENDPOINTS = re.compile(rf"{prefix('(.+)')}-endpoints")


def installation_of(table: str) -> str | None:
    found = _ENDPOINTS.fullmatch(table)
    return found[1] if found else None


def only_installation(dynamodb: Any) -> str:
    found = list(filter(None, map(installation_of, paginated(dynamodb, "list_tables", "TableNames"))))
    region = dynamodb.meta.region_name
    if not found:
        raise InferfleetError(f"no installation in {region}; give its home region with --region, or name a --table")
    if len(found) > 1:
        raise InferfleetError(f"{region} has the installations {', '.join(found)}; choose one with --installation")
    return found[0]
