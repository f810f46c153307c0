"""Collects an assignment's objects, and gives each our labels and the generation."""

from inferfleet.model.base import Json
from inferfleet.model.kinds import CONFIG_MAP, SERVICE, Kind, Objects, Ref
from inferfleet.model.names import GENERATION, REVISION, SERVES, SERVICE_PORT, SERVING_PORT, owner_labels, revision_name
from inferfleet.model.state.assignment import RevisionAssignment, Work


class Builder:
    def __init__(self, work: Work, installation: str) -> None:
        self.assignment, self.renderings, self.sources = work.assignment, work.renderings, work.sources
        self._owner = owner_labels(installation, self.assignment.endpoint)
        self.objects: Objects = {}

    def add(
        self,
        ref: Ref,
        spec: Json,
        revision: str | None = None,
        annotations: Json | None = None,
        labels: Json | None = None,
    ) -> None:
        metadata = {
            "name": ref.name,
            "namespace": ref.namespace,
            "labels": self.assignment.labels | self.selector(revision) | (labels or {}),
            "annotations": {GENERATION: str(self.assignment.generation), **(annotations or {})},
        }
        self.objects[ref] = ref.kind.header | {"metadata": metadata, "data" if ref.kind is CONFIG_MAP else "spec": spec}

    def selector(self, revision: str | None = None) -> dict[str, str]:
        return self._owner | {REVISION: revision} if revision else self._owner

    def ref(self, kind: Kind, revision: str) -> Ref:
        return Ref(kind, self.renderings[revision].namespace, revision_name(self.assignment.endpoint, revision))

    def service(self, revision: str, selecting: dict[str, str] | None = None) -> Json:
        """The spec of a Service with this revision's ports. By default it selects that revision's pods."""
        serving = {"name": SERVING_PORT, "port": SERVICE_PORT, "protocol": "TCP"}
        return {
            "selector": (selecting or self.selector(revision)) | {SERVES: "true"},
            "ports": [
                port | {"targetPort": port["name"]} for port in (serving, *self.renderings[revision].extra_ports)
            ],
        }

    @property
    def no_pods(self) -> dict[str, str]:
        return self.selector("withheld")

    def fronts(self, candidates: list[RevisionAssignment]) -> dict[str, str]:
        """By namespace, the revision behind the endpoint's own Service. An endpoint that moves has two namespaces."""
        fronts: dict[str, str] = {}
        for one in sorted(candidates, key=lambda one: (one.revision != self.assignment.promoted, not one.served)):
            fronts.setdefault(self.renderings[one.revision].namespace, one.revision)
        return fronts

    def add_promoted_services(self) -> list[str]:
        """Adds the endpoint's own Service, selecting the promoted revision. Returns the namespaces that have one."""
        served = [assigned for assigned in self.assignment.kept if assigned.served]
        for namespace, revision in (fronts := self.fronts(served)).items():
            withheld = any(one.withheld for one in served if one.revision == revision)
            front = self.service(revision, self.no_pods if withheld else None)
            self.add(Ref(SERVICE, namespace, self.assignment.endpoint), front)
        return list(fronts)
