"""What both of a cluster's functions work with."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inferfleet.adapters.aws.queues import Queue
from inferfleet.adapters.kubernetes.informer import Source
from inferfleet.adapters.kubernetes.kube import Kube
from inferfleet.adapters.store.cluster_state import ClusterState
from inferfleet.adapters.store.lease import Lease
from inferfleet.decide.cluster.traffic import owned_kinds
from inferfleet.model.api.settings import Cluster, Settings


@dataclass(frozen=True)
class ClusterContext:
    settings: Settings
    cluster_id: str
    kube: Kube
    state: ClusterState
    lease: Lease
    queue: Queue
    start_survey: Callable[[], None]
    pass_to_survey: Callable[[str], None]
    aws: Callable[[str, str], Any]
    """Gives the client for a service and a region."""
    router_parts: Mapping[str, Path] = field(default_factory=dict)
    """The folders of the router's program, by the name of the ConfigMap that is to carry each."""

    @property
    def cluster(self) -> Cluster:
        return self.settings.clusters[self.cluster_id]

    @property
    def region(self) -> str:
        return self.settings.region_of(self.cluster_id)

    @property
    def sources(self) -> list[Source]:
        kinds = owned_kinds(self.cluster)
        return [(kind, namespace) for namespace in self.settings.allowed_namespaces for kind in kinds]

    def wake_survey(self, names: Iterable[str]) -> None:
        if not self.lease.post(names) and self.lease.summon():
            self.start_survey()
