"""What `reconcile` tells the router. Each entry is a ConfigMap, and the settings are in an environment variable.

Old and new router pods run side by side in an upgrade, so a reader skips fields that it does not know. A change that
an old reader must not skip raises `FORMAT`.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, TypeVar

FORMAT = 1
# This label's value is the entry's kind: route, listing or key.
ENTRY_LABEL, ENTRY_FILE = "inferfleet.io/table", "entry"
CONFIG_VARIABLE, POD_VARIABLE = "INFERFLEET_ROUTER", "INFERFLEET_POD_UID"
PORT, ADMIN_PORT = 8080, 9090
API_PATH, OWN_PATH = "/v1", "/.inferfleet"
HEALTH_PATH = f"{OWN_PATH}/health"
# On a cluster's queue, this before an endpoint's name asks the autoscaler to look at its load now.
WAKE_PREFIX = "+"

Policy = Literal["predicted_wait", "least_requests", "round_robin"]
AccessLog = Literal["none", "errors", "all"]


@dataclass(frozen=True, slots=True)
class Config:
    region: str
    namespace: str
    """The router's own, which has the keys and the listings."""
    namespaces: list[str]
    """Where the routes and the model pods are."""
    selector: str
    """Selects the installation's objects."""
    own_selector: str
    """Selects the router's pods."""
    endpoint_label: str
    revision_label: str
    serves_label: str
    require_keys: bool
    peers: dict[str, str]
    """By id: the URLs of the other clusters' gateways, the nearest first."""
    queue_url: str | None


@dataclass(frozen=True, slots=True)
class Arm:
    """A revision that may take requests."""

    revision: str
    weight: float
    port: int
    namespace: str = ""
    engine: str = "generic"
    proven: bool = False
    """It has served all of the traffic, so requests that fail on another revision are tried here."""
    names: list[str] = field(default_factory=list)
    """The model names that its engine answers to. With none it answers to any."""
    key_sources: list[dict[str, str]] = field(default_factory=list)
    """Where the engine's own API key may be: a `value`, or a `secret` or `config_map` with a `key`."""
    max_ongoing: int = 0
    max_queued: int = 0


@dataclass(frozen=True, slots=True)
class Route:
    """An endpoint in this cluster."""

    endpoint: str
    generation: int
    namespace: str
    path: str
    models: list[str]
    arms: list[Arm]
    """The promoted revision is last."""
    stopped: bool = False
    autoscaled: bool = False
    policy: Policy = "predicted_wait"
    session_header: str = "x-session-id"
    retries: int = 2
    retry_paths: list[str] = field(default_factory=list)
    timeout_seconds: float = 3600
    queue_timeout_seconds: float = 30
    wake_timeout_seconds: float = 240
    access_log: AccessLog = "errors"
    sample_rate: float = 1


@dataclass(frozen=True, slots=True)
class Listing:
    """An endpoint as every cluster knows it, whether it runs there or not."""

    endpoint: str
    path: str
    models: list[str]
    clusters: list[str]
    """Those that run it, and that may have the requests which arrive here."""


@dataclass(frozen=True, slots=True)
class Key:
    name: str
    hash: str
    changed_at: float
    revoked: bool = False
    models: list[str] = field(default_factory=list)
    """Patterns in which `*` stands for any text. With none, every model is allowed."""
    expires_at: float | None = None
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None


Entry = Route | Listing | Key
KINDS: dict[str, type[Entry]] = {"route": Route, "listing": Listing, "key": Key}
T = TypeVar("T", bound=Entry | Arm | Config)


def key_hash(key: str) -> str:
    """Keys are 256 random bits, so a fast hash with no salt cannot be searched."""
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def dumps(entry: Entry | Config) -> str:
    return json.dumps({"format": FORMAT} | asdict(entry), separators=(",", ":"))


def loads(kind: type[T], text: str) -> T:
    """Raises ValueError if the text is malformed, or in a newer format."""
    try:
        data = json.loads(text)
        if data["format"] > FORMAT:
            raise ValueError(f"it has format {data['format']}")
        if kind is Route:
            data["arms"] = [_build(Arm, arm) for arm in data["arms"]]
        return _build(kind, data)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("it lacks a field") from error


def _build(kind: type[T], data: dict[str, Any]) -> T:
    return kind(**{one.name: data[one.name] for one in fields(kind) if one.name in data})
