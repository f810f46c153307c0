"""Reads an autoscaled endpoint's load: from its engines, from metrics.k8s.io, and from its queues."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from inferfleet.adapters.aws.clients import error_code
from inferfleet.adapters.kubernetes.informer import selector
from inferfleet.adapters.kubernetes.kube import Kube
from inferfleet.decide.cluster.autoscaler import readings
from inferfleet.decide.cluster.autoscaler.readings import Reading
from inferfleet.decide.cluster.live import labels_of
from inferfleet.model import kinds
from inferfleet.model.api.autoscaling import ENGINE_METRICS, RESOURCE_METRICS, Autoscaling
from inferfleet.model.api.settings import Settings, queue_of
from inferfleet.model.base import Json
from inferfleet.model.engines import metrics_port
from inferfleet.model.failure import Code, Failure, FailureError
from inferfleet.model.names import REVISION
from inferfleet.model.state.assignment import Work

PARALLEL_SCRAPES = 16


class LoadMetrics:
    def __init__(self, settings: Settings, kube: Kube, aws: Callable[[str, str], Any]) -> None:
        self._settings, self._kube, self._aws = settings, kube, aws

    def read(self, work: Work, policy: Autoscaling, ready: list[Json]) -> tuple[dict[str, Reading], Failure | None]:
        """What cannot be read is left out, which never scales down. The failure is that of an unreadable queue."""
        types = {metric.type for metric in policy.metrics}
        values: list[dict[str, float]] = []
        if types.intersection(ENGINE_METRICS):
            with ThreadPoolExecutor(PARALLEL_SCRAPES) as pool:
                values += pool.map(lambda pod: self._engine(work, pod), ready)
        if types.intersection(RESOURCE_METRICS):
            values += self._resources(work, ready)
        found, failure = readings.summed(values), None
        for url in filter(None, (metric.queue_url for metric in policy.metrics)):
            try:
                found[url] = self._queue(url)
            except FailureError as error:
                failure = failure or error.failure
        return found, failure

    def _engine(self, work: Work, pod: Json) -> dict[str, float]:
        rendering = work.renderings[labels_of(pod)[REVISION]]
        port = metrics_port(rendering.framework, rendering.port)
        with contextlib.suppress(FailureError):
            text = self._kube.scrape(rendering.namespace, pod["metadata"]["name"], port)
            return readings.engine_values(text, rendering.framework)
        return {}

    def _resources(self, work: Work, ready: list[Json]) -> list[dict[str, float]]:
        chosen = selector(self._settings.installation, [work.assignment.endpoint])
        usage: dict[str, Json] = {}
        for namespace in {pod["metadata"]["namespace"] for pod in ready}:
            with contextlib.suppress(FailureError):
                listed = self._kube.each(kinds.POD_METRICS, namespace, labelSelector=chosen)
                usage |= {one["metadata"]["name"]: one for one in listed}
        return [readings.resource_values(pod, usage.get(pod["metadata"]["name"])) for pod in ready]

    def _queue(self, url: str) -> Reading:
        what = f"cannot read the queue {queue_of(url).name}"
        # The allow-list may have shrunk since the item was accepted.
        if not self._settings.allows_queue(url):
            raise FailureError(Code.LOAD_UNREADABLE, f"{what}: it is not in allowed_queues")
        try:
            sqs = self._aws("sqs", queue_of(url).region or self._settings.home_region)
            # The call goes to SQS's own endpoint whatever the URL's host.
            answer = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=list(readings.QUEUE_ATTRIBUTES))
        except (BotoCoreError, ClientError) as error:
            # The error's text has a request id, which would make a lasting failure news at every sweep.
            code = error_code(error) if isinstance(error, ClientError) else type(error).__name__
            raise FailureError(Code.LOAD_UNREADABLE, f"{what}: {code}") from error
        return readings.queue_reading(answer["Attributes"])
