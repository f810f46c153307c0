"""Where the control plane's records are in the state table, and what type each has."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from inferfleet.model.api.item import PATH_ROOT
from inferfleet.model.resources import INVENTORY, Partition
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.base import Stored
from inferfleet.model.state.cluster import InventoryRecord
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.events import EventBatch
from inferfleet.model.state.observation import Observation
from inferfleet.model.state.reservations import GpuReservations, Reservations
from inferfleet.model.state.revision import Revision, StoredManifest
from inferfleet.model.state.router import KEY, LISTING, ApiKey, EndpointListing

S_co = TypeVar("S_co", bound=Stored, covariant=True)


@dataclass(frozen=True, slots=True)
class Key(Generic[S_co]):
    partition: str
    name: str
    model: type[S_co]


def endpoint(name: str) -> Key[Endpoint]:
    return Key(Partition.ENDPOINT.of(), name, Endpoint)


def revision(endpoint: str, revision: str) -> Key[Revision]:
    return Key(Partition.REVISION.of(endpoint), revision, Revision)


def manifest(endpoint: str, identity: str) -> Key[StoredManifest]:
    """Manifests share a partition with revisions, whose ids are shorter."""
    return Key(Partition.REVISION.of(endpoint), identity, StoredManifest)


def work(cluster: str, endpoint: str) -> Key[Work]:
    return Key(Partition.ASSIGNMENT.of(cluster), endpoint, Work)


def observation(cluster: str, endpoint: str) -> Key[Observation]:
    return Key(Partition.OBSERVATION.of(cluster), endpoint, Observation)


def events(endpoint: str, at: float, version: int) -> Key[EventBatch]:
    return Key(Partition.EVENT.of(endpoint), f"{round(at * 1000):015}-{version}", EventBatch)


def inventory(cluster: str) -> Key[InventoryRecord]:
    return Key(Partition.CLUSTER.of(cluster), INVENTORY, InventoryRecord)


def reservations(name: str) -> Key[Reservations]:
    return Key(Partition.CLAIM.of(), name, Reservations)


def paths(path: str) -> Key[Reservations]:
    """Paths that could overlap share a record. Those of the default form have one each."""
    return reservations("path:" + "/".join(path.split("/")[: 3 if path.startswith(f"{PATH_ROOT}/") else 2]))


def model_name(name: str) -> Key[Reservations]:
    return reservations(f"model:{name}")


def listing(endpoint: str) -> Key[EndpointListing]:
    return Key(Partition.ROUTER.of(), LISTING + endpoint, EndpointListing)


def api_key(name: str) -> Key[ApiKey]:
    return Key(Partition.ROUTER.of(), KEY + name, ApiKey)


def gateways(cluster: str) -> Key[Reservations]:
    return reservations(f"gateways:{cluster}")


def gpus(cluster: str) -> Key[GpuReservations]:
    return Key(Partition.CLAIM.of(), f"gpus:{cluster}", GpuReservations)


# The clusters that an operator has cordoned or is draining.
ORDERS = reservations("clusters")
