"""Reads the Kubernetes API as the pod's service account. Nothing here can write."""

import asyncio
import os
import random
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import orjson

from inferfleet.router.log import log

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
PAGE = 250
WATCH_SECONDS = 240
# The API sends a bookmark each minute, so a watch that is silent for longer has lost its connection.
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=90)
UNREACHABLE = (aiohttp.ClientError, OSError, ValueError)

Json = dict[str, Any]
Listener = Callable[[str, Json | None], None]
"""Takes an object's UID, and the object or None if it is gone."""


class Access(NamedTuple):
    url: str
    tls: ssl.SSLContext
    token_file: Path

    @classmethod
    def of_pod(cls) -> "Access":
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
        # The default context's strict profile refuses the CAs of older EKS clusters.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(cadata=(ACCOUNT / "ca.crt").read_text())
        return cls(f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}", tls, ACCOUNT / "token")


class Api:
    def __init__(self, session: aiohttp.ClientSession, access: Access) -> None:
        self._session, (self._url, self._tls, self._token_file) = session, access
        self.broken: set[str] = set()
        """The watches that are not current."""

    async def _get(self, path: str, **query: str) -> aiohttp.ClientResponse:
        # The kubelet replaces the token before it expires.
        headers = {"Authorization": f"Bearer {self._token_file.read_text().strip()}"}
        url = f"{self._url}/api/v1/namespaces/{path}"
        return await self._session.get(
            url, params=query, headers=headers, ssl=self._tls, timeout=_TIMEOUT, raise_for_status=True
        )

    async def read(self, path: str, **query: str) -> Json:
        async with await self._get(path, **query) as response:
            found: Json = orjson.loads(await response.read())
            return found

    async def follow(self, path: str, selector: str, listener: Listener, listed: asyncio.Event) -> None:
        """Tells the listener of every change, for ever. While the API is away, nothing changes."""
        known: set[str] = set()
        version: str | None = None
        delay = 0.1
        while True:
            try:
                version = version or await self._list(path, selector, listener, known)
                listed.set()
                version, delay = await self._watch(path, selector, listener, known, version), 0.1
            except UNREACHABLE as error:
                status = getattr(error, "status", None)
                version = None if status == 410 else version
                if path not in self.broken:
                    log("cannot watch; going on with what is known", path=path, cause=status or type(error).__name__)
                self.broken.add(path)
                await asyncio.sleep(delay * random.uniform(0.5, 1))
                delay = min(delay * 2, 5)

    async def _list(self, path: str, selector: str, listener: Listener, known: set[str]) -> str:
        query, present = {"labelSelector": selector, "limit": str(PAGE)}, set()
        while True:
            page = await self.read(path, **query)
            for item in page["items"] or ():
                present.add(uid := item["metadata"]["uid"])
                known.add(uid)
                listener(uid, item)
            if not page["metadata"].get("continue"):
                break
            query["continue"] = page["metadata"]["continue"]
        for uid in known - present:
            known.discard(uid)
            listener(uid, None)
        return str(page["metadata"]["resourceVersion"])

    async def _watch(self, path: str, selector: str, listener: Listener, known: set[str], version: str) -> str | None:
        """Returns the version to go on from, or None if that is too old and all has to be listed again."""
        query = {"watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        async with await self._get(path, labelSelector=selector, resourceVersion=version, **query) as response:
            self.broken.discard(path)
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(orjson.loads, lines):
                    if event["type"] == "ERROR":
                        return None
                    metadata, gone = event["object"]["metadata"], event["type"] == "DELETED"
                    version = metadata["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        (known.discard if gone else known.add)(metadata["uid"])
                        listener(metadata["uid"], None if gone else event["object"])
        return version
