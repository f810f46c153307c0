"""Asks the autoscaler to look at an endpoint now, through the cluster's queue. Without that, the next sweep does."""

import asyncio
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from inferfleet.router.endpoint import Endpoint
from inferfleet.router.log import log
from inferfleet.router.table import WAKE_PREFIX, Config

REPEAT_SECONDS = 10


class Waker:
    def __init__(self, config: Config) -> None:
        self._config, self._thread = config, ThreadPoolExecutor(1)
        self._prepared = False
        self.failure: str | None = None
        """Why the last message could not be sent."""

    @cached_property
    def _sqs(self) -> Any:
        import botocore.config
        import botocore.session

        hasty = botocore.config.Config(connect_timeout=2, read_timeout=3, retries={"total_max_attempts": 2})
        return botocore.session.Session().create_client("sqs", self._config.region, config=hasty)

    def prepare(self, endpoint: Endpoint) -> None:
        """Loading the AWS SDK takes a moment and 30 MB, so it is done ahead, but only if some endpoint can use it."""
        if not self._prepared and endpoint.route and endpoint.route.autoscaled and self._config.queue_url:
            self._prepared = True
            self._thread.submit(lambda: self._sqs)

    def wake(self, endpoint: Endpoint) -> None:
        now = time.monotonic()
        if endpoint.route and endpoint.route.autoscaled and now - endpoint.woken_at >= REPEAT_SECONDS:
            endpoint.woken_at, endpoint.wakes = now, endpoint.wakes + 1
            if self._config.queue_url:
                asyncio.get_running_loop().run_in_executor(self._thread, self._send, WAKE_PREFIX + endpoint.name)

    def _send(self, body: str) -> None:
        try:
            self._sqs.send_message(
                QueueUrl=self._config.queue_url,
                MessageBody=body,
                MessageGroupId=body,
                MessageDeduplicationId=uuid.uuid4().hex,
            )
            self.failure = None
        except Exception as error:
            self.failure = getattr(error, "response", {}).get("Error", {}).get("Code") or type(error).__name__
            log("cannot tell the autoscaler; the next sweep will see the load", cause=self.failure)
