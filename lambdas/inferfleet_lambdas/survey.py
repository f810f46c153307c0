"""The schedule asks for a sweep, or `reconcile` left names in the mailbox or passed a request on."""

from functools import cache

from aws_lambda_powertools.utilities.parser import parse
from aws_lambda_powertools.utilities.typing import LambdaContext

from inferfleet.flows.cluster.canary import CanaryAnalyzer
from inferfleet.flows.cluster.requests import answer_requests
from inferfleet.flows.cluster.survey import survey
from inferfleet.flows.schedule import ticks
from inferfleet.model.base import Json
from inferfleet.model.state.requests import SurveyEvent
from inferfleet_lambdas.cluster import cluster_context


@cache
def _analyzer() -> CanaryAnalyzer:
    cluster = cluster_context()
    return CanaryAnalyzer(cluster.settings, cluster.region, cluster.kube.scrape)


def handler(event: Json, context: LambdaContext) -> None:
    cluster, asked = cluster_context(), parse(event, SurveyEvent)
    if asked.request:
        answer_requests(cluster, [asked.request], "survey")
        return
    for _ in ticks(cluster.settings.timings.sweep_seconds if asked.sweep else 60):
        survey(
            cluster, _analyzer(), sweep=asked.sweep, seconds_left=lambda: context.get_remaining_time_in_millis() / 1000
        )
