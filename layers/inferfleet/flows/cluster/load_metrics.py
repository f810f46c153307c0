"""Reads an autoscaled endpoint's load: from its engines, from metrics.k8s.io, and from its queues."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

from botocore.exceptions import BotoCoreError, ClientError

from inferfleet.adapters.kubernetes.informer import selector
from inferfleet.adapters.kubernetes.kube import Kube
from inferfleet.adapters.log import log_error
from inferfleet.decide.cluster.autoscaler import readings
from inferfleet.decide.cluster.autoscaler.readings import Reading
from inferfleet.decide.cluster.objects.desired import labels_of
from inferfleet.model import kinds
from inferfleet.model.api.autoscaling import ENGINE_METRICS, RESOURCE_METRICS, Autoscaling
from inferfleet.model.api.settings import Settings, queue_of
from inferfleet.model.base import Json
from inferfleet.model.engines import ENGINES
from inferfleet.model.failure import FailureError
from inferfleet.model.names import REVISION
from inferfleet.model.state.assignment import Work

PARALLEL_SCRAPES = 16


class LoadMetrics:
    def __init__(self, settings: Settings, kube: Kube, aws: Callable[[str, str], Any]) -> None:
        self._settings, self._kube, self._aws = settings, kube, aws

    def read(self, work: Work, policy: Autoscaling, ready: list[Json]) -> dict[str, Reading]:
        """What cannot be read is left out, which never scales down."""
        types = {metric.type for metric in policy.metrics}
        values: list[dict[str, float]] = []
        if types.intersection(ENGINE_METRICS):
            with ThreadPoolExecutor(PARALLEL_SCRAPES) as pool:
                values += pool.map(lambda pod: self._engine(work, pod), ready)
        if types.intersection(RESOURCE_METRICS):
            values += self._resources(work, ready)
        queues = {metric.queue_url: self._queue(metric.queue_url) for metric in policy.metrics if metric.queue_url}
        return readings.summed(values) | {url: reading for url, reading in queues.items() if reading is not None}

    def _engine(self, work: Work, pod: Json) -> dict[str, float]:
        rendering = work.renderings[labels_of(pod)[REVISION]]
        preset = ENGINES[rendering.framework].metrics
        with contextlib.suppress(FailureError):
            text = self._kube.scrape(
                rendering.namespace, pod["metadata"]["name"], (preset and preset.port) or rendering.port
            )
            return readings.engine_values(text, rendering.framework)
        return {}

    def _resources(self, work: Work, ready: list[Json]) -> list[dict[str, float]]:
        chosen = selector(self._settings.installation, [work.assignment.endpoint])
        usage: dict[str, Json] = {}
        for namespace in {pod["metadata"]["namespace"] for pod in ready}:
            with contextlib.suppress(FailureError):
                pages = self._kube.pages(kinds.POD_METRICS, namespace, labelSelector=chosen)
                usage |= {one["metadata"]["name"]: one for page in pages for one in page["items"] or []}
        return [readings.resource_values(pod, usage.get(pod["metadata"]["name"])) for pod in ready]

    def _queue(self, url: str) -> Reading | None:
        # The allow-list may have shrunk since the item was accepted.
        if not self._settings.allows_queue(url):
            return None
        try:
            sqs = self._aws("sqs", queue_of(url).region or self._settings.home_region)
            # The call goes to SQS's own endpoint whatever the URL's host.
            answer = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=list(readings.QUEUE_ATTRIBUTES))
        except (BotoCoreError, ClientError) as error:
            log_error("could not read a queue's length", error, queue=urlsplit(url).path)
            return None
        return readings.queue_reading(answer["Attributes"])
