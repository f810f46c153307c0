"""What both of a cluster's functions work with."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from inferfleet.adapters.aws.queues import Queue
from inferfleet.adapters.kubernetes.informer import Source
from inferfleet.adapters.kubernetes.kube import Kube
from inferfleet.adapters.store.cluster_state import ClusterState
from inferfleet.adapters.store.lease import Lease
from inferfleet.model.api.settings import Settings
from inferfleet.model.kinds import rendered_kinds


@dataclass(frozen=True)
class ClusterContext:
    settings: Settings
    region: str
    kube: Kube
    state: ClusterState
    lease: Lease
    queue: Queue
    start_survey: Callable[[], None]
    pass_to_survey: Callable[[str], None]
    aws: Callable[[str, str], Any]
    """A client, by service and region."""

    @property
    def sources(self) -> list[Source]:
        kinds = rendered_kinds(self.settings.clusters[self.region])
        return [(kind, namespace) for namespace in self.settings.allowed_namespaces for kind in kinds]

    def wake_survey(self, names: Iterable[str]) -> None:
        if not self.lease.post(names) and self.lease.summon():
            self.start_survey()
