"""A cluster reported something new about an endpoint."""

from aws_lambda_powertools.utilities.data_classes import DynamoDBStreamEvent
from aws_lambda_powertools.utilities.typing import LambdaContext

from inferfleet.flows.control.streams import on_reports
from inferfleet.model.base import Json
from inferfleet_lambdas.control import control


def handler(event: Json, context: LambdaContext) -> Json:
    return on_reports(control(), list(DynamoDBStreamEvent(event).records))
