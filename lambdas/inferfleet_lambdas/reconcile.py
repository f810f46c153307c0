"""Endpoints' assignments changed in this cluster, or an operator wants a sweep or a dry run."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from inferfleet.adapters.log import log_error
from inferfleet.flows.cluster.cache_job import tend
from inferfleet.flows.cluster.reconcile import reconcile
from inferfleet.flows.cluster.requests import run_errands
from inferfleet.model.base import Json
from inferfleet.model.state.requests import CACHE_JOB_PREFIX, REQUEST_PREFIX, SWEEP
from inferfleet_lambdas.wiring import cluster_context

RETRY_SECONDS = 5


def handler(event: Json, context: LambdaContext) -> Json:
    side, names = cluster_context(), {record["body"] for record in event["Records"]}
    try:
        if SWEEP in names:
            side.wake_survey([SWEEP])
        errands = {name for name in names if name.startswith(REQUEST_PREFIX)}
        upkeeps = {name for name in names if name.startswith(CACHE_JOB_PREFIX)}
        again = reconcile(side, names - errands - upkeeps - {SWEEP})
        tend(side, [name.removeprefix(CACHE_JOB_PREFIX) for name in upkeeps])
        run_errands(side, [name.removeprefix(REQUEST_PREFIX) for name in errands])
    except Exception as error:
        log_error("could not reach the state table", error)
        again = names
    # A group's messages all say the same, so they fail together and its order holds.
    failed = [record for record in event["Records"] if record["body"] in again]
    for record in failed:
        side.queue.return_soon(record["receiptHandle"], RETRY_SECONDS)
    return {"batchItemFailures": [{"itemIdentifier": record["messageId"]} for record in failed]}
