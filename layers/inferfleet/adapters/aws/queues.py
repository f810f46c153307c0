"""The clusters' queues. A message is only an endpoint's name, and the sweeps make up for one that is lost."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from inferfleet.adapters.aws.clients import HASTY, lazy_client
from inferfleet.adapters.log import log_error, logger
from inferfleet.model.resources import Resources

# SQS takes this many messages in one call.
BATCH = 10


class Queue:
    def __init__(self, session: boto3.Session, resources: Resources, cluster: str) -> None:
        self._sqs, self._cluster = lazy_client(session, "sqs", resources.settings.region_of(cluster), HASTY), cluster
        self._path = f"{resources.settings.account_of(cluster)}/{resources.queue(cluster)}"

    @property
    def _url(self) -> str:
        return f"{self._sqs.meta.endpoint_url}/{self._path}"

    def send(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), BATCH):
            # FIFO queues drop a repeated deduplication id for five minutes, so each message has its own.
            entries = [
                {
                    "Id": str(index),
                    "MessageBody": name,
                    "MessageGroupId": name,
                    "MessageDeduplicationId": uuid.uuid4().hex,
                }
                for index, name in enumerate(names[start : start + BATCH])
            ]
            try:
                failed = self._sqs.send_message_batch(QueueUrl=self._url, Entries=entries).get("Failed", [])
            except (BotoCoreError, ClientError) as error:
                log_error(
                    "could not enqueue; the next sweep will", error, cluster=self._cluster, endpoints=names[start:]
                )
                return
            for one in failed:
                name = entries[int(one["Id"])]["MessageBody"]
                logger.error(
                    "could not enqueue; the next sweep will", cause=one["Code"], cluster=self._cluster, endpoint=name
                )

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

    def send(self, messages: Iterable[tuple[str, str]]) -> None:
        """Each message is a cluster and a name. The clusters are sent theirs at the same time."""
        names = defaultdict(list)
        for cluster, name in messages:
            names[cluster].append(name)
        list(self._pool.map(lambda cluster: self._queues[cluster].send(names[cluster]), self._queues.keys() & names))
