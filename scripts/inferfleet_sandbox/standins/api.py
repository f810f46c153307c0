"""The stand-ins' view of the API server: calls, mirrors of a kind, and a queue of keys to work on."""

import asyncio
import json
import logging
import ssl
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from aiohttp import ClientError, ClientSession, ClientTimeout, TCPConnector

from inferfleet.model.base import Json
from inferfleet.model.kinds import Kind
from inferfleet_sandbox.plan import Site

log = logging.getLogger(__name__)
Key = tuple[str, str]
"""A namespace and a name."""

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
RETRY_SECONDS = 0.2


def key_of(thing: Json) -> Key:
    return thing["metadata"].get("namespace", ""), thing["metadata"]["name"]


def path_of(kind: Kind, namespace: str = "", name: str = "") -> str:
    collection = kind.path(namespace).replace("/namespaces//", "/")
    return f"{collection}/{name}" if name else collection


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class RefusedError(Exception):
    pass


class Api:
    def __init__(self, site: Site) -> None:
        self.http = ClientSession(
            site.api_url,
            connector=TCPConnector(ssl=ssl.create_default_context(cadata=site.certificates.authority), limit=48),
            headers={"Authorization": f"Bearer {site.admin_token}", "Accept-Encoding": "identity"},
            timeout=ClientTimeout(),
        )

    async def call(
        self, method: str, path: str, body: Json | None = None, media: str = "application/json", agent: str = "sandbox"
    ) -> tuple[int, Json]:
        """The status and the body, after waiting out whatever is the server's fault."""
        headers = {"Content-Type": media, "User-Agent": agent}
        while True:
            try:
                async with self.http.request(method, path, json=body, headers=headers) as response:
                    text = await response.text()
                    if response.status < 500 and response.status != 429:
                        return response.status, json.loads(text) if text.startswith("{") else {}
                    log.info("%s %s: %s %.200r", method, path, response.status, text)
            except ClientError as error:
                log.info("%s %s: %s", method, path, error)
            await asyncio.sleep(RETRY_SECONDS)

    async def get(self, path: str) -> Json | None:
        status, body = await self.call("GET", path)
        return body if status == 200 else None

    async def create(self, thing: Json) -> None:
        """For what the sandbox cannot do without."""
        group, _, version = thing["apiVersion"].rpartition("/")
        plural = thing["kind"].lower() + ("es" if thing["kind"].endswith("s") else "s")
        path = path_of(Kind(thing["kind"], group, version, plural), key_of(thing)[0])
        status, body = await self.call("POST", path, thing)
        if status >= 400 and body.get("reason") != "AlreadyExists":
            raise RefusedError(f"{thing['kind']} {key_of(thing)[1]}: {status} {body.get('message')}")

    async def write(self, method: str, path: str, body: Json, media: str = "application/json", *, agent: str) -> None:
        """For what may have gone or been replaced meanwhile, in which case a watch brings the news."""
        status, answer = await self.call(method, path, body, media, agent)
        if status >= 400 and status not in (404, 409):
            log.warning("%s %s: %s %s", method, path, status, answer.get("message"))


class Mirror:
    """The objects of one kind, kept current. Listeners get the old and the new object; None is absence."""

    def __init__(self, api: Api, kind: Kind, **query: str) -> None:
        self._api, self._path, self._query = api, path_of(kind), query
        self.objects: dict[Key, Json] = {}
        self.listeners: list[Callable[[Key, Json | None, Json | None], None]] = []
        self.listed = asyncio.Event()

    async def follow(self) -> None:
        while True:
            try:
                version: str | None = await self._list()
                while version:
                    version = await self._watch(version)
            except ClientError as error:
                # A custom kind may be taken away, and come back.
                if getattr(error, "status", None) == 404:
                    for key in list(self.objects):
                        self._store(key, None)
                else:
                    log.warning("watch of %s: %s", self._path, error)
                await asyncio.sleep(1)

    async def _list(self) -> str:
        async with self._api.http.get(self._path, params=self._query, raise_for_status=True) as response:
            listing = await response.json()
        found = {key_of(thing): thing for thing in listing["items"]}
        for key in self.objects.keys() | found.keys():
            self._store(key, found.get(key))
        self.listed.set()
        return str(listing["metadata"]["resourceVersion"])

    async def _watch(self, version: str) -> str | None:
        """The version to go on from, or None if it is too old."""
        query = self._query | {"watch": "true", "resourceVersion": version, "allowWatchBookmarks": "true"}
        async with self._api.http.get(self._path, params=query, raise_for_status=True) as response:
            rest = b""
            # Not `readline`, which refuses a line as long as a large Secret.
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    if event["type"] == "ERROR":
                        return None
                    thing = event["object"]
                    version = thing["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        self._store(key_of(thing), None if event["type"] == "DELETED" else thing)
        return version

    def _store(self, key: Key, new: Json | None) -> None:
        old = self.objects.pop(key, None)
        if new:
            new["metadata"].pop("managedFields", None)
            self.objects[key] = new
        for listener in self.listeners:
            listener(key, old, new)


class Backlog:
    """Runs `work` for each key added: never twice at once, and once more if the key was added meanwhile."""

    def __init__(self, work: Callable[[Key], Awaitable[None]], tasks: asyncio.TaskGroup) -> None:
        self._work, self._tasks = work, tasks
        self._due: dict[Key, bool] = {}

    def add(self, key: Key) -> None:
        if key not in self._due:
            self._tasks.create_task(self._drain(key))
        self._due[key] = True

    async def _drain(self, key: Key) -> None:
        while self._due[key]:
            self._due[key] = False
            try:
                await self._work(key)
            except Exception:
                # Open schemas let anything in, and one malformed object must not stop the cluster.
                log.exception("could not handle %s/%s", *key)
        del self._due[key]
