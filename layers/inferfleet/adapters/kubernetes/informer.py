"""A copy of our objects and pods in one cluster: listed when asked for, and kept up by watches while it is open."""

import contextlib
import io
import queue
import threading
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

import urllib3
from pydantic_core import from_json

from inferfleet.adapters.kubernetes.kube import Kube
from inferfleet.decide.cluster.live import Live, labels_of, ref_of
from inferfleet.model.base import Json
from inferfleet.model.failure import FailureError
from inferfleet.model.kinds import POD, Kind, Objects
from inferfleet.model.names import INSTALLATION, INSTANCE, MANAGED_BY, MANAGER

# Beyond this many endpoints, listing everything is as quick as a selector that names them all.
MOST_NAMED = 30

Source = tuple[Kind, str]


def selector(installation: str, names: Collection[str] | None = None) -> str:
    ours = f"{MANAGED_BY}={MANAGER},{INSTALLATION}={installation}"
    return ours if names is None else f"{ours},{INSTANCE} in ({','.join(sorted(names))})"


def list_ours(
    kube: Kube, sources: list[Source], chosen: str, *, cached: bool = False
) -> tuple[dict[str, Objects], dict[Source, int]]:
    """The objects by endpoint, and the resource version of each list."""
    with ThreadPoolExecutor(4) as pool:
        lists = list(pool.map(lambda source: kube.list(*source, cached=cached, labelSelector=chosen), sources))
    objects: dict[str, Objects] = defaultdict(dict)
    for (kind, _), (found, _) in zip(sources, lists, strict=True):
        for live in found:
            objects[labels_of(live).get(INSTANCE, "")][ref_of(kind, live)] = live
    return objects, {source: version for source, (_, version) in zip(sources, lists, strict=True)}


class _Watch(threading.Thread):
    def __init__(self, kube: Kube, source: Source, chosen: str, version: int, inbox: "queue.Queue[_Mail]") -> None:
        super().__init__(daemon=True)
        self._kube, self._source, self._chosen, self._version, self._inbox = kube, source, chosen, version, inbox
        self._ended = False
        self._response: urllib3.BaseHTTPResponse | None = None

    def run(self) -> None:
        with contextlib.suppress(FailureError, urllib3.exceptions.HTTPError, OSError, ValueError):
            while not self._ended and self._follow():
                pass
        if not self._ended:
            self._inbox.put(None)

    def _follow(self) -> bool:
        """Returns False if the watch cannot go on from where it is."""
        self._response = response = self._kube.watch(*self._source, self._chosen, self._version)
        with contextlib.closing(response):
            pending = io.BytesIO()
            for chunk in () if self._ended else response.stream(None):
                pending.write(chunk)
                if b"\n" not in chunk:
                    continue
                *lines, rest = pending.getvalue().split(b"\n")
                pending = io.BytesIO()
                pending.write(rest)
                for event in map(from_json, lines):
                    if event["type"] == "ERROR":
                        return False
                    self._version = int(event["object"]["metadata"]["resourceVersion"])
                    if event["type"] != "BOOKMARK":
                        self._inbox.put((self._source, event))
        return True

    def end(self) -> None:
        self._ended = True
        if self._response is not None:
            with contextlib.suppress(ValueError, RuntimeError, OSError):
                self._response.shutdown()


# Mail is an event, an endpoint's name from `nudge`, or None from a watch that broke.
_Mail = tuple[Source, Json] | str | None


class Informer:
    def __init__(self, kube: Kube, sources: list[Source], installation: str) -> None:
        self._kube, self._installation = kube, installation
        self._sources = list(dict.fromkeys([*sources, *((POD, namespace) for _, namespace in sources)]))
        self._inbox: queue.Queue[_Mail] = queue.Queue()
        self._watches: list[_Watch] = []
        self._objects: dict[str, Objects] = {}
        # The versions that each endpoint was listed at; the key None stands for all of them.
        self._listed: dict[str | None, dict[Source, int]] = {}

    def _versions(self, name: str) -> dict[Source, int] | None:
        return self._listed.get(name) or self._listed.get(None)

    def load_all(self) -> None:
        self._objects = {}
        self._objects, versions = list_ours(self._kube, self._sources, selector(self._installation))
        self._listed = {None: versions}

    def unlisted(self, names: Collection[str]) -> set[str]:
        return {name for name in names if self._versions(name) is None}

    def load(self, names: Collection[str]) -> None:
        missing = self.unlisted(names)
        if missing and len(missing) + len(self._listed) > MOST_NAMED:
            self.load_all()
        elif missing:
            objects, versions = list_ours(self._kube, self._sources, selector(self._installation, missing))
            self._objects |= objects
            self._listed |= dict.fromkeys(missing, versions)

    @property
    def is_whole(self) -> bool:
        return None in self._listed

    @property
    def names(self) -> set[str]:
        return {name for name, objects in self._objects.items() if objects}

    def live(self, name: str) -> Live:
        objects = self._objects.get(name, {})
        pods = [pod for ref, pod in objects.items() if ref.kind is POD]
        return Live({ref: live for ref, live in objects.items() if ref.kind is not POD}, pods)

    def open(self) -> None:
        """Starts watching from the oldest list, so that nothing since is missed."""
        if self._watches or not self._listed:
            return
        for source in self._sources:
            version = min(versions[source] for versions in self._listed.values())
            if version:
                self._watches.append(_Watch(self._kube, source, selector(self._installation), version, self._inbox))
                self._watches[-1].start()

    def close(self) -> None:
        for watch in self._watches:
            watch.end()
        self._watches, self._objects, self._listed = [], {}, {}

    def nudge(self, name: str) -> None:
        """Makes `changed` return this name. Any thread may call it."""
        self._inbox.put(name)

    def changed(self, timeout: float) -> set[str]:
        """Waits for events, takes them in, and names their endpoints. After a broken watch, all is listed anew."""
        names: set[str] = set()
        with contextlib.suppress(queue.Empty):
            while True:
                mail = self._inbox.get(block=not names, timeout=max(timeout, 0))
                if mail is None:
                    names |= self.names
                    self.close()
                    break
                names.add(mail if isinstance(mail, str) else self._take(*mail))
        return names - {""}

    def _take(self, source: Source, event: Json) -> str:
        live = event["object"]
        name = labels_of(live).get(INSTANCE, "")
        versions = self._versions(name)
        if versions and int(live["metadata"]["resourceVersion"]) > versions[source]:
            objects = self._objects.setdefault(name, {})
            if event["type"] == "DELETED":
                objects.pop(ref_of(source[0], live), None)
            else:
                objects[ref_of(source[0], live)] = live
        return name
