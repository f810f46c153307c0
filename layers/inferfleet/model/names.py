"""Names, labels and annotations in the cluster."""

import hashlib
import json
import re
from typing import Any

MANAGER = "inferfleet"
MANAGED_BY = "app.kubernetes.io/managed-by"
INSTANCE = "app.kubernetes.io/instance"
INSTALLATION = "inferfleet.io/installation"
REVISION = "inferfleet.io/revision"
GENERATION = "inferfleet.io/generation"
RENDERING = "inferfleet.io/rendering"
ASSIGNED = "inferfleet.io/slot"
SOURCE = "inferfleet.io/source"
SCALED = "inferfleet.io/scaled"
CAPACITY = "inferfleet.io/capacity"
# This label is on the Jobs that check answers, and on their pods.
CHECK = "inferfleet.io/check"
# This label is on every pod that takes requests, which a gang's workers do not.
SERVES = "inferfleet.io/serves"
# The router's Deployment, Service and service account have this name, and its pods this as their component.
ROUTER, COMPONENT = "router", "app.kubernetes.io/component"
GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"
GROUP_KEY = "leaderworkerset.sigs.k8s.io/group-key"
# Karpenter and Auto Mode consolidate a node at once, unless a pod on it has this annotation.
DO_NOT_DISRUPT = {"karpenter.sh/do-not-disrupt": "true"}
CONFIG_MOUNT, CONFIG_FILE, MANIFEST_FILE = "/etc/inferfleet", "user_config.json", "manifest.json"
WEIGHTS_CONTAINER = "weights"

SERVER = "server"
SERVING_PORT = "http"
SERVICE_PORT = 80

REVISION_SUFFIX = re.compile(r"--[0-9a-f]{10}(-gang(-spot)?)?$")


def digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=_unordered)
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def _unordered(value: Any) -> Any:
    return sorted(map(str, value)) if isinstance(value, set) else str(value)


def revision_name(endpoint: str, revision: str) -> str:
    """A revision's hash covers the endpoint's whole name, so shortening that here cannot make two collide."""
    return f"{endpoint[:51].rstrip('-')}--{revision}"


def owner_labels(installation: str, endpoint: str) -> dict[str, str]:
    return {MANAGED_BY: MANAGER, INSTALLATION: installation, INSTANCE: endpoint}


def is_reserved(key: str) -> bool:
    return key in (MANAGED_BY, INSTANCE) or key.startswith("inferfleet.io/")
