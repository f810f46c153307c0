"""Custom resource definitions: the official ones where a folder has them, and otherwise ones that accept anything."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from inferfleet.model.base import Json
from inferfleet.model.kinds import BINDING, GANG, GRANT, NODE_POOL, ROUTE, TARGET_GROUP, Kind

GATEWAY = Kind("Gateway", ROUTE.group, "v1", "gateways")
GATEWAY_CLASS = Kind("GatewayClass", ROUTE.group, "v1", "gatewayclasses")


def custom_kinds(flavour: str) -> list[Kind]:
    pools = [] if flavour == "managed" else [NODE_POOL]
    return [GATEWAY_CLASS, GATEWAY, ROUTE, GRANT, TARGET_GROUP, BINDING, GANG, *pools]


def definitions(wanted: Iterable[Kind], folder: Path | None, whole_gateway_api: bool) -> list[Json]:
    found = {f"{kind.plural}.{kind.group}": _open(kind) for kind in wanted}
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    for path in sorted(folder.glob("*.y*ml")) if folder else []:
        for text in re.split(r"(?m)^---$", path.read_text(encoding="utf-8")):
            # Some schemas run to a megabyte, so only those that are needed are parsed.
            name = match[1] if (match := re.search(r"(?m)^  name: (\S+)$", text)) else ""
            if name in found or (whole_gateway_api and name.endswith(f".{ROUTE.group}")):
                document = yaml.load(text, loader)
                if document["kind"] == "CustomResourceDefinition":
                    # No webhook runs here.
                    document["spec"].pop("conversion", None)
                    found[name] = _undescribed(document)
    return list(found.values())


def _undescribed(value: Any) -> Any:
    """Descriptions are most of a schema, and the API server copies and parses it several times."""
    if isinstance(value, list):
        return [_undescribed(each) for each in value]
    if isinstance(value, dict):
        return {k: _undescribed(v) for k, v in value.items() if not (k == "description" and isinstance(v, str))}
    return value


def _open(kind: Kind) -> Json:
    scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    version = {
        "name": kind.version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}, **({"scale": scale} if kind == GANG else {})},
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{kind.plural}.{kind.group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in for the official schema"},
        },
        "spec": {
            "group": kind.group,
            "names": {"kind": kind.name, "plural": kind.plural},
            "scope": "Cluster" if kind in (GATEWAY_CLASS, NODE_POOL) else "Namespaced",
            # Release 0.1.0 wrote target groups in the controller's newer version.
            "versions": [version, *([version | {"name": "v1", "storage": False}] if kind == TARGET_GROUP else [])],
        },
    }
