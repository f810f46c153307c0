"""The schedule fired, or an execution ended before its rollout did."""

from functools import cache

from aws_lambda_powertools.utilities.data_classes import EventBridgeEvent
from aws_lambda_powertools.utilities.typing import LambdaContext

from inferfleet.flows.control.resync import Resync, report
from inferfleet.flows.schedule import ticks
from inferfleet.model.base import Json
from inferfleet_lambdas.control import control


@cache
def _resync() -> Resync:
    return Resync(control())


def handler(event: Json, context: LambdaContext) -> None:
    # The schedule's event is empty. Only that one starts a minute of sweeps, if they are more frequent.
    scheduled = EventBridgeEvent(event).get("source") is None
    for _ in ticks(control().settings.timings.sweep_seconds if scheduled else 60):
        census = _resync().run()
        report(census, control().settings)
    if census.failed:
        raise RuntimeError(f"could not converge {', '.join(census.failed[:20])}; the causes are logged")
