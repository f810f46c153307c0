"""Endpoints' assignments changed in this cluster, the router has news or needs some, or an operator wants something."""

from aws_lambda_powertools.utilities.data_classes import SQSEvent
from aws_lambda_powertools.utilities.typing import LambdaContext

from inferfleet.adapters.log import log_error
from inferfleet.flows.cluster.cache_job import run_cache_jobs
from inferfleet.flows.cluster.check_jobs import run_check_requests
from inferfleet.flows.cluster.reconcile import reconcile
from inferfleet.flows.cluster.requests import answer_requests
from inferfleet.flows.cluster.router import reconcile_router
from inferfleet.model.base import Json
from inferfleet.model.state.requests import CACHE_JOB_PREFIX, CHECK_PREFIX, REQUEST_PREFIX, ROUTER_PREFIX, SWEEP
from inferfleet.router.table import WAKE_PREFIX
from inferfleet_lambdas.cluster import cluster_context

RETRY_SECONDS = 5


def handler(event: Json, context: LambdaContext) -> Json:
    cluster, messages = cluster_context(), list(SQSEvent(event).records)
    names = {message.body for message in messages}

    def after(prefix: str) -> list[str]:
        return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]

    try:
        if looks := [*after(WAKE_PREFIX), *(names & {SWEEP})]:
            cluster.wake_survey(looks)
        again = reconcile(cluster, {name for name in names if name[:1].isalnum()})
        reconcile_router(cluster, after(ROUTER_PREFIX))
        run_cache_jobs(cluster, after(CACHE_JOB_PREFIX))
        run_check_requests(cluster, after(CHECK_PREFIX))
        answer_requests(cluster, after(REQUEST_PREFIX), "reconcile")
    except Exception as error:
        log_error("could not reach the state table", error)
        again = names
    # A group's messages all say the same, so they fail together and its order holds.
    failed = [message for message in messages if message.body in again]
    for message in failed:
        cluster.queue.return_soon(message.receipt_handle, RETRY_SECONDS)
    return {"batchItemFailures": [{"itemIdentifier": message.message_id} for message in failed]}
