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
    def __init__(self, session: boto3.Session, resources: Resources, region: str) -> None:
        self._sqs, self._region = client(session, "sqs", region, HASTY), region
        self._url = f"{self._sqs.meta.endpoint_url}/{resources.settings.account_of(region)}/{resources.queue}"

    def send(self, name: str) -> None:
        # FIFO queues drop a repeated deduplication id for five minutes, so each message has its own.
        unique = uuid.uuid4().hex
        try:
            self._sqs.send_message(
                QueueUrl=self._url, MessageBody=name, MessageGroupId=name, MessageDeduplicationId=unique
            )
        except (BotoCoreError, ClientError) as error:
            log_error("could not enqueue; the next sweep will", error, region=self._region, endpoint=name)

    def return_soon(self, receipt: str, seconds: int) -> None:
        """A message in flight holds up the later ones of its endpoint."""
        try:
            self._sqs.change_message_visibility(QueueUrl=self._url, ReceiptHandle=receipt, VisibilityTimeout=seconds)
        except (BotoCoreError, ClientError) as error:
            log_error("could not shorten a message's retry", error, region=self._region)


class Queues:
    def __init__(self, session: boto3.Session, resources: Resources) -> None:
        self._queues = {region: Queue(session, resources, region) for region in resources.settings.clusters}
        self._pool = ThreadPoolExecutor(32)

    def send(self, regions: Iterable[str], name: str) -> None:
        list(self._pool.map(lambda region: self._queues[region].send(name), self._queues.keys() & regions))
