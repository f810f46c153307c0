"""The gateway's controller: which rule serves a path, which pods stand behind a backend, and each route's status."""

import asyncio
import json
import logging
from collections import defaultdict

from inferfleet.model.api.settings import Cluster
from inferfleet.model.base import Json
from inferfleet.model.kinds import GRANT, ROUTE, SERVICE
from inferfleet_sandbox.plan import Site
from inferfleet_sandbox.standins import routes
from inferfleet_sandbox.standins.api import MERGE, Api, Backlog, Key, Mirror, now, path_of
from inferfleet_sandbox.standins.balancer import Balancer
from inferfleet_sandbox.standins.kubelet import conditions_met
from inferfleet_sandbox.standins.listeners import Listeners
from inferfleet_sandbox.standins.program import port_number
from inferfleet_sandbox.standins.routes import Backend, Route, Rule

log = logging.getLogger(__name__)
CONTROLLERS = {"alb": "gateway.k8s.aws/alb", "generic": "sandbox.inferfleet.io/gateway"}
Problem = tuple[str, str]
"""A condition's reason and message."""
Target = tuple[str, int | None]


class Routing:
    def __init__(self, api: Api, site: Site, cluster: Cluster, pods: Mirror, tasks: asyncio.TaskGroup) -> None:
        self._api, self._gateways, self._pods = api, cluster.gateways, pods
        self._sources, self._services, self._grants = (Mirror(api, kind) for kind in (ROUTE, SERVICE, GRANT))
        self._routes: dict[Key, Route] = {}
        self._users: defaultdict[Key, set[Key]] = defaultdict(set)
        self.listeners = Listeners()
        self._targets: dict[tuple[Key, int], list[Target]] = {}
        self._statuses = Backlog(self._write_status, tasks)
        self._balancer = Balancer(api, site, self._balanced_port, tasks)
        self.mirrors = [self._services, self._grants, self._sources, *self._balancer.mirrors]
        self._sources.listeners.append(self._route_changed)
        self._services.listeners.append(self._service_changed)
        self._grants.listeners.append(self._grant_changed)
        pods.listeners.append(lambda *_: self._targets.clear())

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Takes a fault for the load balancer, or `show`, and gives its rules' weights and its healthy targets."""
        if (line := (await reader.readline()).decode().strip()) != "show":
            self.listeners.set_fault(line)
        rules = [rule for route in self.listeners.routes.values() if route.alb for _, _, rule in route.matches]
        group = self._balancer.target_group
        state = {
            "rules": [{group(one.service): one.weight for one in rule.backends} for rule in rules],
            "healthy": {
                group(one.service): len(self.targets(rule, one))
                for rule in rules
                for one in rule.backends
                if not self.problem(rule.namespace, one)
            },
        }
        writer.write(json.dumps(state).encode() + b"\n")
        writer.close()

    def problem(self, namespace: str, backend: Backend) -> Problem | None:
        """Why a route in this namespace cannot use the backend."""
        name = "/".join(backend.service)
        if backend.service[0] != namespace and not self._granted(namespace, backend.service):
            return "RefNotPermitted", f"no ReferenceGrant permits a reference to Service {name}"
        if self._service_port(backend) is None:
            return "BackendNotFound", f"Service {name} with port {backend.port} not found"
        return None

    def targets(self, rule: Rule, backend: Backend) -> list[Target]:
        """Read from the pods: the EndpointSlice controller can lag by a second, which is longer than a drain here."""
        if rule.alb and not self._balancer.has_ip_targets(backend.service):
            return []
        key = backend.service, backend.port
        if key not in self._targets:
            selector = self._services.objects[backend.service]["spec"].get("selector", {})
            port = (self._service_port(backend) or {})["targetPort"]
            self._targets[key] = [
                (pod["status"].get("podIP", ""), port_number(pod["spec"]["containers"][0], port))
                for (namespace, _), pod in sorted(self._pods.objects.items())
                if namespace == backend.service[0]
                and selector
                and selector.items() <= pod["metadata"].get("labels", {}).items()
                and "deletionTimestamp" not in pod["metadata"]
                and "Ready" in conditions_met(pod)
            ]
        return self._targets[key]

    def _service_port(self, backend: Backend) -> Json | None:
        ports = self._services.objects.get(backend.service, {}).get("spec", {}).get("ports", [])
        return next((port for port in ports if port["port"] == backend.port), None)

    def _granted(self, namespace: str, service: Key) -> bool:
        grants = [grant.get("spec", {}) for key, grant in self._grants.objects.items() if key[0] == service[0]]
        origin = {"group": ROUTE.group, "kind": ROUTE.name, "namespace": namespace}
        return any(
            origin in grant.get("from", [])
            and any(to.get("kind") == "Service" and to.get("name") in (None, service[1]) for to in grant.get("to", []))
            for grant in grants
        )

    def _balanced_port(self, service: Key) -> int | None:
        """The port at which a route on a load balancer uses this Service, whatever its weight."""
        for key in self._users.get(service, ()):
            route = self._routes[key]
            for backend in route.backends if route.alb and route.accepted else ():
                if backend.service == service and not self.problem(key[0], backend):
                    return backend.port
        return None

    def _route_changed(self, key: Key, old: Json | None, new: Json | None) -> None:
        self._statuses.add(key)
        if old and new and all(old["metadata"][part] == new["metadata"][part] for part in ("uid", "generation")):
            return
        for backend in self._routes.pop(key).backends if key in self._routes else ():
            self._users[backend.service].discard(key)
            self._balancer.review(backend.service)
        try:
            self._routes |= {key: routes.read(new, self._gateways)} if new else {}
        except (AttributeError, KeyError, TypeError):
            log.exception("route %s/%s is malformed", *key)
        self.listeners.change(key, self._routes.get(key))
        for backend in self._routes[key].backends if key in self._routes else ():
            self._users[backend.service].add(key)
            self._balancer.review(backend.service)

    def _service_changed(self, service: Key, *_: Json | None) -> None:
        self._targets.clear()
        self._balancer.review(service)
        for key in self._users.get(service, ()):
            self._statuses.add(key)

    def _grant_changed(self, grant: Key, *_: Json | None) -> None:
        for service, users in self._users.items():
            if service[0] == grant[0] and any(namespace != grant[0] for namespace, _ in users):
                self._service_changed(service)

    async def _write_status(self, key: Key) -> None:
        if key not in self._routes:
            return
        route, source = self._routes[key], self._sources.objects[key]
        written = source.get("status", {}).get("parents", [])
        earlier = [condition for parent in written for condition in parent.get("conditions", [])]

        def condition(name: str, problem: Problem | None) -> Json:
            reason, message = problem or (name, "")
            state = {"type": name, "status": str(problem is None)}
            since = next((c["lastTransitionTime"] for c in earlier if state.items() <= c.items()), now())
            seen = {"observedGeneration": source["metadata"]["generation"], "lastTransitionTime": since}
            return state | seen | {"reason": reason, "message": message}

        unresolved = next(filter(None, (self.problem(key[0], backend) for backend in route.backends)), None)
        unsupported = "UnsupportedValue", f"the sandbox's gateway does not support {', '.join(route.unsupported)}"
        refusal = unsupported if route.unsupported else None
        parents = [
            {
                "parentRef": parent,
                "controllerName": CONTROLLERS[gateway.controller],
                "conditions": [
                    condition("Accepted", refusal if listens else ("NoMatchingParent", "no listener has that name")),
                    condition("ResolvedRefs", unresolved),
                ],
            }
            for parent, gateway, listens in route.parents
        ]
        if parents != written:
            patch = {"status": {"parents": parents}}
            await self._api.write("PATCH", f"{path_of(ROUTE, *key)}/status", patch, MERGE, agent="gateway")
