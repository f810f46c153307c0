"""The schedule asks for a sweep, or `reconcile` left names in the mailbox or passed an errand on."""

from functools import cache

from aws_lambda_powertools.utilities.typing import LambdaContext

from inferfleet.flows.cluster.canary import CanaryAnalyzer
from inferfleet.flows.cluster.requests import run_errands
from inferfleet.flows.cluster.survey import survey
from inferfleet.flows.schedule import ticks
from inferfleet.model.base import Json
from inferfleet_lambdas.wiring import cluster_context


@cache
def _examiner() -> CanaryAnalyzer:
    side = cluster_context()
    return CanaryAnalyzer(side.settings, side.region, side.kube.scrape)


def handler(event: Json, context: LambdaContext) -> None:
    if "errand" in event:
        run_errands(cluster_context(), [event["errand"]], "survey")
        return
    side, sweep = cluster_context(), bool(event.get("sweep"))
    for _ in ticks(side.settings.timings.sweep_seconds if sweep else 60):
        survey(side, _examiner(), sweep=sweep, seconds_left=lambda: context.get_remaining_time_in_millis() / 1000)
