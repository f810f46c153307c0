"""Turns the cluster's ConfigMaps and pods into what the router knows."""

import asyncio
from collections.abc import Coroutine

from inferfleet.router import table
from inferfleet.router.api import Api, Json, Listener
from inferfleet.router.fleet import Fleet
from inferfleet.router.log import log
from inferfleet.router.siblings import Siblings
from inferfleet.router.table import Config, Entry, Key, Listing, Route

# An entry's kind, its namespace, and the name of its endpoint or key.
_Place = tuple[type[Entry], str, str]


def _host(pod: Json) -> str | None:
    address: str = pod.get("status", {}).get("podIP", "")
    return f"[{address}]" if ":" in address else address or None


def _is_ready(pod: Json) -> bool:
    conditions = pod.get("status", {}).get("conditions") or ()
    ready = any(one["type"] == "Ready" and one["status"] == "True" for one in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]


class Watcher:
    def __init__(self, config: Config, fleet: Fleet, siblings: Siblings) -> None:
        self._config, self._fleet, self._siblings = config, fleet, siblings
        self._holders: dict[_Place, str] = {}
        self._places: dict[str, _Place] = {}

    def watches(self, api: Api) -> list[tuple[Coroutine[None, None, None], asyncio.Event]]:
        """Each comes with an event that is set once its first list is in."""
        config = self._config
        sources: list[tuple[str, str, Listener]] = [
            (f"{config.namespace}/configmaps", f"{config.selector},{table.ENTRY_LABEL} in (key,listing)", self._entry),
            (f"{config.namespace}/pods", config.own_selector, self._sibling),
        ]
        for namespace in config.namespaces:
            sources += [
                (f"{namespace}/configmaps", f"{config.selector},{table.ENTRY_LABEL}=route", self._entry),
                (f"{namespace}/pods", f"{config.selector},{config.serves_label}", self._pod),
            ]
        return [(api.follow(*source, listed := asyncio.Event()), listed) for source in sources]

    def _entry(self, uid: str, found: Json | None) -> None:
        if found is None:
            # After a new list, a ConfigMap that was made again arrives before the news that the old one has gone.
            if (place := self._places.pop(uid, None)) and self._holders.get(place) == uid:
                del self._holders[place]
                self._set(place, None)
            return
        metadata = found["metadata"]
        kind = table.KINDS[metadata["labels"][table.ENTRY_LABEL]]
        try:
            entry = table.loads(kind, found.get("data", {}).get(table.ENTRY_FILE, ""))
            place = kind, metadata["namespace"], entry.name if isinstance(entry, Key) else entry.endpoint
            if isinstance(entry, Route) and entry.namespace != metadata["namespace"]:
                raise ValueError("it is a copy from another namespace")
            self._set(place, entry)
        except (ValueError, TypeError, AttributeError) as error:
            log("cannot read an entry; keeping the last one", name=metadata["name"], cause=type(error).__name__)
        else:
            self._places[uid], self._holders[place] = place, uid

    def _set(self, place: _Place, entry: Entry | None) -> None:
        kind, namespace, name = place
        if kind is Route:
            self._fleet.set_route(name, namespace, entry if isinstance(entry, Route) else None)
        elif kind is Listing:
            self._fleet.set_listing(name, entry if isinstance(entry, Listing) else None)
        else:
            self._fleet.keys.update(name, entry if isinstance(entry, Key) else None)

    def _pod(self, uid: str, pod: Json | None) -> None:
        ready = None
        if pod and _is_ready(pod) and (host := _host(pod)):
            labels = pod["metadata"]["labels"]
            ready = labels.get(self._config.endpoint_label, ""), labels.get(self._config.revision_label, ""), host
        self._fleet.set_pod(uid, ready)

    def _sibling(self, uid: str, pod: Json | None) -> None:
        """A router pod that is starting or stopping may have requests too."""
        running = pod is not None and pod.get("status", {}).get("phase") not in ("Failed", "Succeeded")
        self._siblings.update(uid, _host(pod) if pod and running else None)
