"""An endpoint waits for its `model_source` to be pinned."""

import boto3
from aws_lambda_powertools.utilities.parser import parse
from aws_lambda_powertools.utilities.typing import LambdaContext

from inferfleet.adapters.aws.clients import client
from inferfleet.adapters.aws.sources import Sources, s3_client
from inferfleet.flows.control.pin import pin
from inferfleet.model.base import Json
from inferfleet.model.state.pins import PinCall
from inferfleet_lambdas.control import control


def _sources(source: str) -> Sources:
    weights, session, token = control().settings.weights, boto3.Session(), None
    if (arn := weights.token_secret_arn) and not source.startswith("s3://"):
        token = (
            client(session, "secretsmanager", arn.split(":")[3]).get_secret_value(SecretId=arn)["SecretString"].strip()
        )
    return Sources(s3_client(session), weights.hub_endpoint, token)


def handler(event: Json, context: LambdaContext) -> None:
    call = parse(event, PinCall)
    pin(control(), _sources, call.endpoint, call.request)
