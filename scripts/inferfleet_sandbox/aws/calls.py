"""What the functions ask of AWS: a log of every call, from which a bill can be computed, and faults on demand."""

import json
import math
import random
import threading
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from inferfleet.model.base import Json

CALLS_FILE, FAULTS_FILE = "calls.log", "faults.json"


class Faults(BaseModel):
    """Faults of AWS. Only the functions meet them."""

    throttled: float = 0
    """The fraction of DynamoDB calls that are throttled."""
    cut_off: list[str] = []
    """Regions whose cluster functions cannot reach the home region."""
    bus_refuses: bool = False
    """Whether EventBridge refuses every call."""
    latency: float = 0
    """The seconds of a round trip to another region. A new connection takes two more, for TCP and TLS."""
    cold: bool = False
    """Whether every invocation starts a new process, which has imported nothing."""
    batches: int | None = None
    """How many of a queue's batches run at once, in place of the trigger's own limit."""

    def error_for(self, region: str, function: str) -> tuple[str, int] | None:
        if region in self.cut_off and function.endswith(("-reconcile", "-survey")):
            return "ServiceUnavailable", 503
        return ("ThrottlingException", 400) if random.random() < self.throttled else None


class Call(BaseModel):
    function: str
    service: Literal["lambda", "dynamodb", "sqs", "stepfunctions", "eventbridge"]
    action: str
    partition: str = ""
    reads: float = 0
    writes: float = 0
    gb_seconds: float = 0


def _units(value: Any, size: int) -> int:
    """By the size of the JSON, which is a little more than DynamoDB counts."""
    return max(math.ceil(len(json.dumps(value, separators=(",", ":"))) / size), 1)


def metered(function: str, action: str, request: Json, response: Json) -> Call:
    call = Call(function=function, service="dynamodb", action=action)
    keyed = request.get("Key") or request.get("Item") or {}
    call.partition = keyed.get("pk", {}).get("S", "item" if keyed else "")
    if action == "TransactWriteItems":
        call.writes = 2 * sum(_units(part, 1024) for part in request["TransactItems"])
    elif action in ("PutItem", "UpdateItem", "DeleteItem"):
        call.writes = _units(request, 1024)
    elif action == "BatchGetItem":
        found = [row for rows in response.get("Responses", {}).values() for row in rows]
        asked = sum(len(one["Keys"]) for one in request["RequestItems"].values())
        call.reads = sum(_units(row, 4096) for row in found) + asked - len(found)
    else:
        call.reads = _units(response, 4096) * (1 if request.get("ConsistentRead") else 0.5)
    return call


class CallLog:
    def __init__(self, directory: Path) -> None:
        self._directory, self._lock = directory, threading.Lock()

    def faults(self) -> Faults:
        path = self._directory / FAULTS_FILE
        return Faults.model_validate_json(path.read_bytes()) if path.exists() else Faults()

    def set_faults(self, faults: Faults) -> None:
        draft = self._directory / f"{FAULTS_FILE}.new"
        draft.write_text(faults.model_dump_json())
        draft.replace(self._directory / FAULTS_FILE)

    def add(self, call: Call) -> None:
        with self._lock, (self._directory / CALLS_FILE).open("a") as log:
            log.write(call.model_dump_json(exclude_defaults=True) + "\n")

    def read(self) -> list[Call]:
        return [Call.model_validate_json(line) for line in (self._directory / CALLS_FILE).read_text().split("\n")[:-1]]
