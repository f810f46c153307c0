"""Makes a DynamoDB client take and give DynamoDB's JSON as it is on the wire.

botocore walks the API's shapes for every attribute, which costs about a millisecond an item and changes only binary
values. Here those stay base64 text, as they are in stream records. Signing, retries and errors remain botocore's.
"""

import contextlib
import json
from typing import Any

from pydantic_core import from_json, to_json

from inferfleet.model.base import Json


def _set_structures_aside(params: Json, context: Json, **_: Any) -> None:
    """Each is left empty and not removed, because botocore looks into `RequestItems` to choose the endpoint."""
    context["structures"] = {name: value for name, value in params.items() if isinstance(value, dict | list)}
    params |= {name: type(value)() for name, value in context["structures"].items()}


def _write_body(params: Json, context: Json, **_: Any) -> None:
    body = from_json(params["body"]) | context["structures"]
    try:
        params["body"] = to_json(body)
    except ValueError:
        # Half of a surrogate pair is not UTF-8, and only the standard library escapes it.
        params["body"] = json.dumps(body).encode()


def _read_body(response_dict: Json, customized_response_dict: Json, **_: Any) -> None:
    if response_dict["status_code"] >= 300:
        return
    body, response_dict["body"] = response_dict["body"], b""
    try:
        customized_response_dict |= from_json(body)
    except ValueError:
        # A body that was damaged on the way must reach botocore's checksum test, which retries the call.
        with contextlib.suppress(ValueError):
            customized_response_dict |= json.loads(body)


def use_wire_json(dynamodb: Any) -> Any:
    """Changes the client, and returns it."""
    dynamodb.meta.events.register("before-parameter-build.dynamodb", _set_structures_aside)
    dynamodb.meta.events.register("before-call.dynamodb", _write_body)
    dynamodb.meta.events.register("before-parse.dynamodb", _read_body)
    return dynamodb
