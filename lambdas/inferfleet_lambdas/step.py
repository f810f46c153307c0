"""A rollout's execution asks for its next step."""

from aws_lambda_powertools.utilities.parser import parse
from aws_lambda_powertools.utilities.typing import LambdaContext
from pydantic import BaseModel

from inferfleet.decide.control.signals import StepCall
from inferfleet.model.base import Json
from inferfleet_lambdas.control import control


class StepEvent(BaseModel):
    endpoint: str
    execution: str
    token: str


def handler(event: Json, context: LambdaContext) -> None:
    call = parse(event, StepEvent)
    if control().converge_all({call.endpoint: StepCall(call.execution, call.token)}):
        raise RuntimeError(f"no step was taken for {call.endpoint}; the cause is logged")
