"""Sends the events that were stored in the state table to the event bus."""

from functools import cache
from typing import Any

import boto3
from aws_lambda_powertools.utilities.data_classes import DynamoDBStreamEvent
from aws_lambda_powertools.utilities.typing import LambdaContext

from inferfleet.adapters.aws.clients import client
from inferfleet.flows.control.announce import announce
from inferfleet.model.base import Json
from inferfleet_lambdas.installation import resources


@cache
def _events() -> Any:
    return client(boto3.Session(), "events", resources().settings.home_region)


@cache
def _installed_at() -> float:
    """The failure queue is as old as the stack."""
    sqs = client(boto3.Session(), "sqs", resources().settings.home_region)
    url = sqs.get_queue_url(QueueName=f"{resources().prefix}-control-failures")["QueueUrl"]
    return float(
        sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["CreatedTimestamp"])["Attributes"]["CreatedTimestamp"]
    )


def handler(event: Json, context: LambdaContext) -> Json:
    return announce(_events(), resources(), DynamoDBStreamEvent(event).records, _installed_at)
