"""The rollout state machine asks for its next step."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from inferfleet.decide.control.plan import StepCall
from inferfleet.model.base import Json
from inferfleet_lambdas.wiring import control


def handler(event: Json, context: LambdaContext) -> None:
    if control().converge_all({event["endpoint"]: StepCall(event["execution"], event["token"])}):
        raise RuntimeError(f"no step was taken for {event['endpoint']}; the cause is logged")
