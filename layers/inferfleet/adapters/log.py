"""Structured logs. An exception's own text stays out, since it may quote an item and with it env values."""

import traceback
from typing import Any

from aws_lambda_powertools import Logger
from botocore.exceptions import BotoCoreError, ClientError

from inferfleet.adapters.aws.clients import error_code
from inferfleet.model.failure import FailureError

logger = Logger()


def log_error(message: str, error: BaseException, **fields: Any) -> None:
    cause = type(error).__name__
    if isinstance(error, ClientError):
        cause = f"{error.operation_name}: {error_code(error)}"
    elif isinstance(error, FailureError | BotoCoreError):
        cause = str(error)
    places = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
    logger.error(message, cause=cause, places=places[-8:], **fields)
