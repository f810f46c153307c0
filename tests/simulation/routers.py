"""A model of a cluster's router pods: which table each has, and what each says of itself."""

import json
from typing import NamedTuple

from tests.simulation.kubernetes import label, timestamp

NAMESPACE, ENTRY = "inferfleet-test", "inferfleet.io/table"
PODS = ("router-a", "router-b")


class RouterWrite(NamedTuple):
    """A write through the API to the router's own namespace."""

    region: str
    kind: str
    before: dict | None
    after: dict | None


class KeyChange(NamedTuple):
    """The hash is None for a revocation."""

    name: str
    hash: str | None


def entry_of(live):
    return json.loads(live["data"]["entry"]) if live and label(live, ENTRY) else None


class Routers:
    def __init__(self, cluster):
        self._cluster, self.down, self._stale = cluster, False, None
        self.called = set()
        """The endpoints that callers are sending requests to."""

    @property
    def deployment(self):
        return self._cluster.get("Deployment", NAMESPACE, "router")

    @property
    def up(self):
        return self.deployment is not None and not self.down

    def lag(self):
        """One pod's watch hangs, so it keeps the table that it has now."""
        self._stale = self.routes() if self._stale is None else self._stale

    def heal(self):
        self.down, self._stale = False, None

    def entries(self, kind):
        maps = (
            live for (of, _), named in self._cluster.objects.items() if of == "ConfigMap" for live in named.values()
        )
        return [entry_of(live) for live in maps if label(live, ENTRY) == kind]

    def routes(self):
        """By endpoint, as a pod that is current has them."""
        return {one["endpoint"]: one for one in sorted(self.entries("route"), key=lambda one: one["generation"])}

    def tables(self):
        """Each ready pod's routes."""
        return [self.routes(), self.routes() if self._stale is None else self._stale] if self.up else []

    def pods(self):
        if (deployment := self.deployment) is None:
            return []
        since = {"status": str(not self.down), "lastTransitionTime": timestamp(0)}
        status = {"phase": "Running", "conditions": [since | {"type": kind} for kind in ("Ready", "ContainersReady")]}
        template = deployment["spec"]["template"]
        metadata = template["metadata"] | {"namespace": NAMESPACE}
        return [template | {"metadata": metadata | {"name": name, "uid": name}, "status": status} for name in PODS]

    def status(self, pod):
        endpoints = {}
        for name, route in self.tables()[PODS.index(pod)].items():
            endpoints[name] = {"generation": route["generation"]}
            if name in self.called:
                held = not self._cluster.serving(name)
                endpoints[name] |= {"idle_seconds": 0, "held": int(held), "wakes": int(held)}
        return json.dumps({"uptime_seconds": 10**6, "siblings": 1, "endpoints": endpoints})

    def shares(self, endpoint):
        found = [entry_of(live) for live in self._cluster.owned(endpoint, "ConfigMap") if label(live, ENTRY)]
        route = max(found, key=lambda one: one["generation"], default={"arms": []})
        # A revision that is withheld has no arm, and so has none of the traffic.
        running = {label(live, "inferfleet.io/revision") for live in self._cluster.owned(endpoint, "Service")} - {None}
        return dict.fromkeys(running if found else (), 0) | {arm["revision"]: arm["weight"] for arm in route["arms"]}
