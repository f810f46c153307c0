"""The Kubernetes objects that carry out an assignment."""

import json
from collections.abc import Iterable

from inferfleet.decide.cluster.objects.workloads import workload_spec, workloads
from inferfleet.model import kinds
from inferfleet.model.api.settings import Gateway
from inferfleet.model.base import Json
from inferfleet.model.kinds import Kind, Ref
from inferfleet.model.names import (
    GENERATION,
    RENDERING,
    REVISION,
    SERVES,
    SERVICE_PORT,
    SERVING_PORT,
    SLOT,
    owner_labels,
    revision_name,
)
from inferfleet.model.state.assignment import Assignment, Rendering, RevisionAssignment, Work
from inferfleet.model.state.observation import Found

# Gateways cut requests after as little as 15 s unless told otherwise.
REQUEST_TIMEOUT = "1h"
LONGEST_DEREGISTRATION = 3600
_REMEMBERED = {"revision", "replicas", "weight", "served", "on_demand", "spot"}


Objects = dict[Ref, Json]


def ref_of(kind: Kind, live: Json) -> Ref:
    return Ref(kind, live["metadata"]["namespace"], live["metadata"]["name"])


def labels_of(live: Json) -> dict[str, str]:
    return live["metadata"].get("labels") or {}


def generation_of(live: Json) -> int:
    text = live["metadata"].get("annotations", {}).get(GENERATION, "")
    return int(text) if text.isdecimal() and len(text) < 16 else 0


def route_weights(slots: Iterable[RevisionAssignment]) -> dict[str, int]:
    """Percentages where those are whole, else thousandths: AWS's load balancer takes at most 999."""
    weights = {assigned.revision: assigned.weight for assigned in slots}
    if all(abs(weight - round(weight)) < 1e-6 for weight in weights.values()):
        return {revision: round(weight) for revision, weight in weights.items()}
    return {revision: min(max(round(weight * 10), 1), 999) if weight else 0 for revision, weight in weights.items()}


class _Builder:
    def __init__(self, work: Work, installation: str) -> None:
        self.assignment, self.renderings, self.files = work.assignment, work.renderings, work.files
        self.owner = owner_labels(installation, self.assignment.endpoint)
        self.objects: Objects = {}

    def add(self, ref: Ref, spec: Json, revision: str | None = None, annotations: Json | None = None) -> None:
        metadata = {
            "name": ref.name,
            "namespace": ref.namespace,
            "labels": self.assignment.labels | self.selector(revision),
            "annotations": {GENERATION: str(self.assignment.generation), **(annotations or {})},
        }
        self.objects[ref] = {
            "apiVersion": ref.kind.api_version,
            "kind": ref.kind.name,
            "metadata": metadata,
            "data" if ref.kind is kinds.CONFIG_MAP else "spec": spec,
        }

    def selector(self, revision: str | None) -> dict[str, str]:
        return self.owner | {REVISION: revision} if revision else self.owner

    def ref(self, kind: Kind, assigned: RevisionAssignment) -> Ref:
        return Ref(kind, self.namespace(assigned), revision_name(self.assignment.endpoint, assigned.revision))

    def namespace(self, assigned: RevisionAssignment) -> str:
        return self.renderings[assigned.revision].namespace

    def service(self, rendering: Rendering, revision: str | None) -> Json:
        ports = [{"name": SERVING_PORT, "port": SERVICE_PORT, "protocol": "TCP"}, *rendering.extra_ports]
        return {
            "selector": self.selector(revision) | {SERVES: "true"},
            "ports": [port | {"targetPort": port["name"]} for port in ports],
        }

    def add_revision(self, assigned: RevisionAssignment) -> None:
        assignment, rendering = self.assignment, self.renderings[assigned.revision]
        selector = {"matchLabels": self.selector(assigned.revision)}
        standing = {
            "slot": assigned.model_dump(include=_REMEMBERED),
            "promoted": assigned.revision == assignment.promoted,
            "gateway": assignment.gateway and assignment.gateway.key,
        }
        self.add_files(assigned)
        memory = {RENDERING: rendering.model_dump_json(exclude_defaults=True), SLOT: json.dumps(standing)}
        for workload in workloads(assignment.endpoint, assigned, rendering):
            self.add(
                workload.ref,
                workload_spec(workload, rendering, self.selector(assigned.revision)),
                assigned.revision,
                memory,
            )
        if assignment.gateway and assignment.gateway.controller == "alb":
            self.add(self.ref(kinds.TARGET_GROUP, assigned), self.target_group(assigned), assigned.revision)
        self.add(self.ref(kinds.SERVICE, assigned), self.service(rendering, assigned.revision), assigned.revision)
        # Spot pods that wait for a node while others stand in are no disruption.
        absent = (assigned.lost + max(assigned.on_demand + assigned.spot - assigned.replicas, 0)) * (
            rendering.gang.size if rendering.gang else 1
        )
        budget = {"selector": selector, "maxUnavailable": 1 + absent, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
        self.add(self.ref(kinds.BUDGET, assigned), budget, assigned.revision)

    def add_files(self, assigned: RevisionAssignment) -> None:
        if assigned.revision in self.files:
            self.add(self.ref(kinds.CONFIG_MAP, assigned), self.files[assigned.revision], assigned.revision)

    def add_prefetch(self, revision: str) -> None:
        if (weights := self.renderings[revision].weights) and weights.prefetch:
            self.add_files(assigned := RevisionAssignment(revision=revision))
            self.add(self.ref(kinds.JOB, assigned), weights.prefetch, revision)

    def target_group(self, assigned: RevisionAssignment) -> Json:
        rendering = self.renderings[assigned.revision]
        attributes = {
            "deregistration_delay.timeout_seconds": str(min(rendering.shutdown_seconds, LONGEST_DEREGISTRATION)),
            "load_balancing.algorithm.type": "least_outstanding_requests",
        }
        health = {
            "healthCheckPath": rendering.health_path,
            "healthCheckInterval": 10,
            "healthCheckTimeout": 5,
            "healthyThresholdCount": 2,
            "unhealthyThresholdCount": 3,
        }
        return {
            "targetReference": {"name": self.ref(kinds.SERVICE, assigned).name},
            "defaultConfiguration": {
                "targetType": "ip",
                "healthCheckConfig": health,
                "targetGroupAttributes": [{"key": key, "value": value} for key, value in attributes.items()],
            },
        }

    def add_route(self, namespace: str, gateway: Gateway) -> None:
        assignment, backends = self.assignment, []
        weights = route_weights(assignment.kept)
        for assigned in assignment.kept:
            service = self.ref(kinds.SERVICE, assigned)
            backend: Json = {
                "group": "",
                "kind": "Service",
                "name": service.name,
                "port": SERVICE_PORT,
                "weight": weights[assigned.revision],
            }
            if service.namespace != namespace:
                if assigned.served and not assigned.weight and assigned.revision != assignment.promoted:
                    continue
                backend["namespace"] = service.namespace
                self.allow(namespace, assigned)
            backends.append(backend)
        # The schema's defaults are spelled out, since these lists can only be compared whole.
        parent = {"group": kinds.ROUTE.group, "kind": "Gateway", "name": gateway.name, "namespace": gateway.namespace}
        rewrite = {"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/"}}
        rule = {
            "matches": [{"path": {"type": "PathPrefix", "value": assignment.path}}],
            "filters": [{"type": "URLRewrite", "urlRewrite": rewrite}],
            "backendRefs": backends,
            **({} if gateway.controller == "alb" else {"timeouts": {"request": REQUEST_TIMEOUT}}),
        }
        parents = [parent | {"sectionName": gateway.section_name} if gateway.section_name else parent]
        self.add(Ref(kinds.ROUTE, namespace, assignment.endpoint), {"parentRefs": parents, "rules": [rule]})

    def allow(self, route_namespace: str, assigned: RevisionAssignment) -> None:
        ref = self.ref(kinds.GRANT, assigned)
        earlier = self.objects[ref]["spec"]["from"] if ref in self.objects else []
        source = {"group": kinds.ROUTE.group, "kind": kinds.ROUTE.name, "namespace": route_namespace}
        target = {"group": "", "kind": kinds.SERVICE.name, "name": ref.name}
        self.add(ref, {"from": [*earlier, source], "to": [target]}, assigned.revision)


def desired_objects(work: Work, installation: str) -> Objects:
    """In the order in which they are to be applied."""
    build, assignment = _Builder(work, installation), work.assignment
    for assigned in assignment.kept:
        build.add_revision(assigned)
    if assignment.warming:
        build.add_prefetch(assignment.warming)
    # While an endpoint moves, each namespace that it serves from has the Service and the route.
    fronts: dict[str, RevisionAssignment] = {}
    for assigned in sorted(
        assignment.kept, key=lambda assigned: (assigned.revision != assignment.promoted, not assigned.served)
    ):
        if assigned.served or not assignment.gateway:
            fronts.setdefault(build.namespace(assigned), assigned)
    for namespace, assigned in fronts.items():
        service = build.service(work.renderings[assigned.revision], assigned.revision if assignment.gateway else None)
        build.add(Ref(kinds.SERVICE, namespace, assignment.endpoint), service)
        if assignment.gateway:
            build.add_route(namespace, assignment.gateway)
    return build.objects


def unaccounted(assignment: Assignment, live: Objects) -> list[Found]:
    """Every revision in the cluster, if any of them was written by a history that the assignment does not know."""
    running = {ref: found for ref, found in live.items() if ref.kind in kinds.WORKLOADS}
    if all(generation_of(found) in assignment.issued for found in running.values()):
        return []
    described = [found for ref in running if (found := _described(assignment.endpoint, ref, live))]
    return [] if all(found.generation in assignment.issued for found in described) else described


def _described(endpoint: str, ref: Ref, live: Objects) -> Found | None:
    annotations = live[ref]["metadata"].get("annotations", {})
    try:
        standing = json.loads(annotations[SLOT])
        assigned = RevisionAssignment.model_validate(standing["slot"])
        config = live.get(Ref(kinds.CONFIG_MAP, ref.namespace, revision_name(endpoint, assigned.revision)), {})
        return Found(
            generation=generation_of(live[ref]),
            assigned=assigned,
            promoted=standing["promoted"],
            gateway=standing["gateway"],
            rendering=Rendering.model_validate_json(annotations[RENDERING]),
            files=config.get("data", {}),
        )
    except (KeyError, TypeError, ValueError):
        return None
