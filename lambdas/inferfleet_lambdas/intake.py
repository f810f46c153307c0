"""An item was written or deleted."""

from aws_lambda_powertools.utilities.data_classes import DynamoDBStreamEvent
from aws_lambda_powertools.utilities.typing import LambdaContext

from inferfleet.flows.control.streams import on_item_changes
from inferfleet.model.base import Json
from inferfleet_lambdas.control import control


def handler(event: Json, context: LambdaContext) -> Json:
    return on_item_changes(control(), list(DynamoDBStreamEvent(event).records))
