"""What every handler needs and can import quickly: the settings deployed beside it, and a way to start another."""

import json
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

import boto3

from inferfleet.adapters.aws.clients import HASTY, lazy_client
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.resources import SETTINGS_FILE, Resources


def code_folder() -> Path:
    return Path(os.environ["LAMBDA_TASK_ROOT"])


@cache
def resources() -> Resources:
    return Resources(Settings.model_validate_json((code_folder() / SETTINGS_FILE).read_bytes()))


def starter(session: boto3.Session, region: str, name: str) -> Callable[[Json], None]:
    """Gives a function that invokes another one and does not wait for it."""
    functions = lazy_client(session, "lambda", region, HASTY)
    return lambda event: functions.invoke(FunctionName=name, InvocationType="Event", Payload=json.dumps(event))
