"""The schedule fired, or an execution ended before its rollout did."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from inferfleet.flows.control.resync import report, resync
from inferfleet.flows.schedule import ticks
from inferfleet.model.base import Json
from inferfleet_lambdas.wiring import control


def handler(event: Json, context: LambdaContext) -> None:
    for _ in ticks(60 if event else control().settings.timings.sweep_seconds):
        census = resync(control())
        report(census, control().settings)
    if census.failed:
        raise RuntimeError(f"could not converge {', '.join(census.failed[:20])}; the causes are logged")
