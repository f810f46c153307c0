"""The requests of `rollout.checks`, and what is expected of their answers."""

import json
import os
import re
import time

from inferfleet.checks import answers
from inferfleet.checks.plan import Json, quoted
from inferfleet.checks.server import BUSY, MALFORMED, TRIES, FailedError, Response, Server, masked


def run(server: Server, check: Json) -> None:
    """Raises FailedError if the answer is not as expected."""
    request, expect = check["request"], check["expect"]
    headers = {name: os.environ[variable].strip() for name, variable in request["headers"].items()}
    method = request["method"] or ("GET" if request["body"] is None else "POST")
    for tried in range(TRIES):
        response = server.send(method, request["path"], request["body"], headers)
        # The first request of its kind may have to compile a kernel.
        cold = not tried and response.seconds > (expect["max_seconds"] or response.seconds)
        if not (cold or (response.status in BUSY and response.status != expect["status"])):
            break
        time.sleep(0.5)
    if response.status != expect["status"]:
        server.require_key(response)
        raise FailedError(f"HTTP {response.status}, not {expect['status']}: {quoted(response.text, 150)}")
    if expect["max_seconds"] and response.seconds > expect["max_seconds"]:
        raise FailedError(f"it took {response.seconds:.2f} s, and may take {expect['max_seconds']:g}")
    text = response.text if expect["of"] == "body" else _generated(response)
    if problem := _problem(text, expect):
        raise FailedError(f"the answer {problem}: {quoted(masked(text, headers.values()), 150)}")


def _generated(response: Response) -> str:
    try:
        return answers.read(list(response.events())).text if response.status == 200 else response.text
    except MALFORMED:
        return response.text


def _problem(text: str, expect: Json) -> str | None:
    if expect["contains"] is not None and expect["contains"] not in text:
        return f"does not contain {quoted(expect['contains'])}"
    if expect["pattern"] is not None and not re.search(expect["pattern"], text):
        return f"does not match {quoted(expect['pattern'])}"
    if len(text) < (expect["min_length"] or 0):
        return f"has {len(text)} characters, fewer than {expect['min_length']}"
    if expect["max_length"] is not None and len(text) > expect["max_length"]:
        return f"has {len(text)} characters, more than {expect['max_length']}"
    return _schema_problem(text, expect["json_schema"]) if expect["json_schema"] else None


def _schema_problem(text: str, schema: Json) -> str | None:
    # Compiling this library takes longer than most checks do.
    import fastjsonschema

    try:
        fastjsonschema.validate(schema, json.loads(text), use_default=False)
    except fastjsonschema.JsonSchemaValueException as invalid:
        return f"does not satisfy the schema ({invalid.message[:100]})"
    except ValueError:
        return "is not JSON"
    return None
