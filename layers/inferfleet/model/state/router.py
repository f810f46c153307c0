"""What the control plane tells the routers: of an endpoint in one cluster, and of all endpoints and keys everywhere."""

from typing import Literal

from inferfleet.model.api.keys import KeyPolicy
from inferfleet.model.api.pod import SecretKey
from inferfleet.model.api.routing import Logging, Routing
from inferfleet.model.state.base import Stored, Versioned

# The names of the shared records start with their kind.
KEY, LISTING = "key/", "listing/"


class RouterAssignment(Stored):
    models: list[str] = []
    routing: Routing = Routing()
    logging: Logging = Logging()
    autoscaled: bool = False
    engine_key: SecretKey | None = None
    """Where the engine's own API key is, if the item says."""
    handover: Literal["to_router", "from_router"] | None = None
    """While the router is turned on or off, the gateway's own route to the revisions exists too, and is used."""


class EndpointListing(Stored):
    """Tells every cluster, also those that do not run the endpoint, where its requests can go."""

    path: str = ""
    """Empty once the endpoint is gone. A record that is merely missing may have been lost, and removes nothing."""
    models: list[str] = []
    clusters: list[str] = []
    regions: list[str] = []
    """Where its requests may go from another region."""

    @property
    def short_lived(self) -> bool:
        return not self.path


class ApiKey(Versioned):
    """A revoked key's record stays, so that no cluster can keep the key, and no restored table bring it back."""

    hash: str = ""
    hint: str = ""
    """The key's last characters, by which people can tell their keys apart."""
    policy: KeyPolicy = KeyPolicy()
    created_at: float | None = None
    changed_at: float = 0
    revoked: bool = False


class KeyReceipt(Stored):
    """A cluster's word that its routers have been given a key as it was at this time."""

    changed_at: float
