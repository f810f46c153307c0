"""The API key of an engine that has one. Callers hold inferfleet's keys, so the router supplies the engine's."""

import asyncio
import base64
import time
from collections.abc import Awaitable, Callable

from inferfleet.router.api import UNREACHABLE, Json
from inferfleet.router.endpoint import Endpoint
from inferfleet.router.log import log
from inferfleet.router.pod import Pod

READ_SECONDS, RETRY_SECONDS = 3, 5


class EngineKeys:
    """An engine reads its key as it starts. So the key is read once for each pod, and a rotation reaches new pods."""

    def __init__(self, read: Callable[[str], Awaitable[Json]]) -> None:
        self._read = read
        self._reading: set[asyncio.Task[None]] = set()

    def prepare_all(self, endpoint: Endpoint) -> None:
        """Reads the keys of new pods ahead, so that they are at hand if the API goes away."""
        for pool in endpoint.arms:
            for pod in pool.pods if pool.arm.key_sources else ():
                self._prepare(pod)

    def _prepare(self, pod: Pod) -> None:
        if pod.key_read is None and time.monotonic() >= pod.key_due:
            pod.key_read = task = asyncio.create_task(self._find(pod))
            self._reading.add(task)
            task.add_done_callback(self._reading.discard)

    async def of(self, pod: Pod) -> str | None:
        self._prepare(pod)
        if pod.key_read and not pod.key_read.done():
            await asyncio.shield(pod.key_read)
        return pod.key

    async def _find(self, pod: Pod) -> None:
        try:
            async with asyncio.timeout(READ_SECONDS):
                for source in pod.pool.arm.key_sources:
                    if key := source.get("value") or await self._stored(source, pod.pool.arm.namespace):
                        pod.key = key.strip()
                        return
        except UNREACHABLE as error:
            cause = getattr(error, "status", None) or type(error).__name__
            log("cannot read an engine's key", endpoint=pod.pool.endpoint, cause=cause)
            pod.key_read, pod.key_due = None, time.monotonic() + RETRY_SECONDS
            pod.key = next((other.key for other in pod.pool.pods if other.key), None)

    async def _stored(self, source: dict[str, str], namespace: str) -> str | None:
        secret = "secret" in source
        path = f"secrets/{source['secret']}" if secret else f"configmaps/{source['config_map']}"
        try:
            value: str | None = (await self._read(f"{namespace}/{path}")).get("data", {}).get(source["key"])
        except UNREACHABLE as error:
            if getattr(error, "status", None) == 404:
                return None
            raise
        return base64.b64decode(value).decode() if secret and value else value
