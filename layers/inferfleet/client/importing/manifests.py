"""Finds each Deployment among Kubernetes objects, with the Services and the autoscaler that belong to it."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from inferfleet.client.documents import plain
from inferfleet.client.errors import InferfleetError
from inferfleet.client.importing.autoscaler import autoscaling
from inferfleet.client.importing.pod import spec_of
from inferfleet.client.importing.result import Import, Imported
from inferfleet.client.importing.template import TEXT_MAPS, texts, tidied
from inferfleet.model.api.item import KEY, NAME
from inferfleet.model.base import Json, plain_text
from inferfleet.model.names import SERVICE_PORT, is_reserved

_BOOKKEEPING = re.compile(r"(kubectl|deployment)\.kubernetes\.io/|meta\.helm\.sh/|kubernetes\.io/change-cause")
_ROLLING = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}}
# The API server fills these values in, so dropping them loses nothing.
_DEPLOYMENT_DEFAULTS: Json = {
    "strategy": [_ROLLING, {"type": "RollingUpdate"}],
    "progressDeadlineSeconds": [600],
    "revisionHistoryLimit": [10],
}
_SERVICE_DEFAULTS: Json = {"type": ["ClusterIP"], "sessionAffinity": ["None"], "internalTrafficPolicy": ["Cluster"]}
_SERVICE_READ = ("selector", "ports", "clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy")
_MALFORMED = (KeyError, TypeError, AttributeError, ValueError, IndexError)
_COUNTS = re.compile(r"([pP]ort|[rR]eplicas|Seconds|Threshold|Utilization|Percentage|weight)$")


def _counted(value: Any, key: str = "") -> Any:
    """Makes integers of counts, since templates and generators write 8000 as "8000" or 8000.0."""
    if isinstance(value, dict) and key not in TEXT_MAPS:
        return {name: _counted(part, name) for name, part in value.items()}
    if isinstance(value, list):
        return [_counted(part) for part in value]
    whole = isinstance(value, str) and _COUNTS.search(key) and re.fullmatch(r"([0-9]{1,18})(\.0+)?", value)
    return int(whole[1]) if whole else value


def _flat(documents: Iterable[Json], kind: str = "") -> Iterator[Json]:
    for document in documents:
        if not isinstance(document, dict) or not isinstance(own := document.get("kind") or kind, str) or not own:
            raise InferfleetError(f"a document is neither a Kubernetes object, with a kind, nor a row, with {KEY}")
        if own.endswith("List") and isinstance(document.get("items") or [], list):
            yield from _flat(document.get("items") or [], own.removesuffix("List"))
        elif not isinstance(document.get("metadata"), dict) or not document["metadata"].get("name"):
            raise InferfleetError(f"a {own} has no metadata.name")
        else:
            yield _counted(plain(document)) | {"kind": own}


def _title(thing: Json) -> str:
    return f"{thing['kind']} {thing['metadata']['name']}"


def _belongs(thing: Json, deployment: Json) -> bool:
    # An object with no namespace goes wherever the rest is applied.
    if len({one["metadata"].get("namespace") for one in (thing, deployment)} - {None}) > 1:
        return False
    if thing["kind"] == "Service":
        selector = texts(thing["spec"].get("selector"))
        labels = texts((deployment["spec"]["template"].get("metadata") or {}).get("labels"))
        return bool(selector) and selector.items() <= labels.items()
    if thing["kind"] == "HorizontalPodAutoscaler":
        target = thing["spec"]["scaleTargetRef"]
        return (target["kind"], target["name"]) == (deployment["kind"], deployment["metadata"]["name"])
    return False


def _unread(thing: Json, read: Iterable[str], defaults: Json) -> list[str]:
    fields = [
        f"spec.{key}" if isinstance(value, dict | list) else f"spec.{key}: {plain_text(value)}"
        for key, value in thing["spec"].items()
        if key not in read and value and value not in defaults.get(key, [])
    ]
    fields += [f"annotation {key}" for key in thing["metadata"].get("annotations") or {} if not _BOOKKEEPING.match(key)]
    return [f"{_title(thing)}: {field}" for field in fields]


def _endpoint(deployment: Json, companions: list[Json]) -> Imported:
    metadata, written = deployment["metadata"], str(plain_text(deployment["metadata"]["name"]))
    # A Deployment's name may have dots, start with a digit or be longer. Any other flaw is left to validation.
    name = re.sub(r"^(?=[0-9])", "m-", written.replace(".", "-"))[:63].rstrip("-")
    name = name if re.fullmatch(NAME, name) else written
    services = [one for one in companions if one["kind"] == "Service"]
    endpoint = Imported({KEY: name}, services=[one["metadata"]["name"] for one in services])
    if name != written:
        endpoint.notes.append(f"{written} cannot name a Service, so the endpoint is {name}")
    labels = texts(metadata.get("labels"))
    endpoint.lost += [f"{_title(deployment)}: label {key}, which inferfleet sets" for key in labels if is_reserved(key)]
    endpoint.lost += _unread(deployment, ("replicas", "selector", "template"), _DEPLOYMENT_DEFAULTS)
    ports = [port for service in services for port in service["spec"].get("ports") or []]
    ports.sort(key=lambda port: port.get("name") != "http" and port["port"] != SERVICE_PORT)
    targets = [port.get("targetPort", port["port"]) for port in ports if port.get("protocol", "TCP") == "TCP"]
    spec = spec_of(tidied(deployment["spec"]["template"], targets, endpoint), targets, endpoint)
    if deployment["spec"].get("replicas") is not None:
        spec["replicas"] = deployment["spec"]["replicas"]
    for service in services:
        endpoint.lost += _unread(service, _SERVICE_READ, _SERVICE_DEFAULTS)
        if service["spec"].get("clusterIP") == "None":
            endpoint.lost.append(f"{_title(service)}: being headless")
    if ports and ports[0]["port"] != SERVICE_PORT:
        endpoint.notes.append(f"its Service listens on port {SERVICE_PORT}, where yours has {ports[0]['port']}")
    if any(not any(map(is_reserved, service["spec"]["selector"])) for service in services):
        endpoint.notes.append("the pods keep their labels, so your Service will select them too while it exists")
    for autoscaler in (one for one in companions if one["kind"] != "Service"):
        if scaling := autoscaling(autoscaler, endpoint.lost):
            spec["autoscaling"] = scaling
    kept = {key: value for key, value in labels.items() if not is_reserved(key)}
    attributes = {"namespace": metadata.get("namespace"), "labels": kept, "spec": spec}
    endpoint.item |= {attribute: value for attribute, value in attributes.items() if value}
    return endpoint


def from_manifests(documents: Iterable[Json]) -> Import:
    things, result = list(_flat(documents)), Import()
    used: list[Json] = []
    for deployment in (thing for thing in things if thing["kind"] == "Deployment"):
        try:
            companions = [thing for thing in things if _belongs(thing, deployment)]
            result.endpoints.append(_endpoint(deployment, companions))
        except _MALFORMED as error:
            why = f"{error} is missing" if isinstance(error, KeyError) else "a field has the wrong type"
            raise InferfleetError(
                f"{_title(deployment)}, or a Service or autoscaler beside it, is not valid Kubernetes: {why}; "
                "`kubectl apply --dry-run=server` says where"
            ) from error
        used += [deployment, *companions]
    for thing in (thing for thing in things if thing not in used):
        companion = thing["kind"] in ("Service", "HorizontalPodAutoscaler")
        why = "it belongs to no Deployment here" if companion else "if the pods need it, create it in each cluster"
        result.skipped.append(f"{_title(thing)}: {why}")
    return result
