"""The clusters' queues. A message is only an endpoint's name, and the sweeps make up for one that is lost."""

import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from inferfleet.adapters.aws.clients import HASTY, client
from inferfleet.adapters.log import log_error
from inferfleet.model.resources import Resources


class Queue:
    def __init__(self, session: boto3.Session, resources: Resources, cluster: str) -> None:
        self._sqs, self._cluster = client(session, "sqs", resources.settings.region_of(cluster), HASTY), cluster
        self._url = f"{self._sqs.meta.endpoint_url}/{resources.settings.account_of(cluster)}/{resources.queue}"

    def send(self, name: str) -> None:
        # FIFO queues drop a repeated deduplication id for five minutes, so each message has its own.
        unique = uuid.uuid4().hex
        try:
            self._sqs.send_message(
                QueueUrl=self._url, MessageBody=name, MessageGroupId=name, MessageDeduplicationId=unique
            )
        except (BotoCoreError, ClientError) as error:
            log_error("could not enqueue; the next sweep will", error, cluster=self._cluster, endpoint=name)

    def return_soon(self, receipt: str, seconds: int) -> None:
        """Shortens a failed message's wait, because while it is in flight it holds up its endpoint's later ones."""
        try:
            self._sqs.change_message_visibility(QueueUrl=self._url, ReceiptHandle=receipt, VisibilityTimeout=seconds)
        except (BotoCoreError, ClientError) as error:
            log_error("could not shorten a message's retry", error, cluster=self._cluster)


class Queues:
    def __init__(self, session: boto3.Session, resources: Resources) -> None:
        self._queues = {cluster: Queue(session, resources, cluster) for cluster in resources.settings.clusters}
        self._pool = ThreadPoolExecutor(32)

    def send(self, clusters: Iterable[str], name: str) -> None:
        list(self._pool.map(lambda cluster: self._queues[cluster].send(name), self._queues.keys() & clusters))
