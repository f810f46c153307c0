"""The network between inferfleet and one cluster. It relays bytes, so TLS runs end to end."""

import asyncio
import logging
from asyncio import StreamReader, StreamWriter
from contextlib import suppress
from pathlib import Path

from inferfleet_sandbox.plan import LOOPBACK, Site

log = logging.getLogger(__name__)
CHUNK = 1 << 18


class Link:
    def __init__(self, site: Site, throttled: Path) -> None:
        self._site = site
        self._throttled = throttled
        self._state = "up"
        self._clients: set[StreamWriter] = set()

    async def listen(self, faults: Path) -> list[asyncio.Server]:
        return [
            await asyncio.start_server(self._relay, LOOPBACK, self._site.proxy_port, limit=CHUNK),
            await asyncio.start_unix_server(self._switch, faults),
        ]

    async def _switch(self, reader: StreamReader, writer: StreamWriter) -> None:
        state = (await reader.readline()).decode().strip()
        if state != self._state:
            log.info("%s is now %s", self._site.id, state)
            self._state = state
            # A hang leaves connections open and silent. Any other change must not let an old one live on.
            if state != "hang":
                for client in self._clients:
                    client.transport.abort()
        writer.write(b"ok\n")
        writer.close()

    async def _relay(self, from_client: StreamReader, client: StreamWriter) -> None:
        self._clients.add(client)
        try:
            if self._state == "down":
                client.transport.abort()
                return
            with suppress(OSError):
                from_api, api = await (
                    asyncio.open_unix_connection(self._throttled, limit=CHUNK)
                    if self._state == "throttle"
                    else asyncio.open_connection(LOOPBACK, self._site.api_port, limit=CHUNK)
                )
                await asyncio.gather(self._copy(from_client, api), self._copy(from_api, client))
        finally:
            self._clients.discard(client)
            client.close()

    async def _copy(self, source: StreamReader, sink: StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(CHUNK):
                if self._state != "hang":
                    sink.write(data)
                    await sink.drain()
        if self._state != "hang" or sink not in self._clients:
            sink.close()
