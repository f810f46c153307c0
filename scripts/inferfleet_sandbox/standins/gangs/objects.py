"""What a LeaderWorkerSet owns."""

import hashlib
import json

from inferfleet.model.base import Json
from inferfleet.model.kinds import GANG, POD, SERVICE, Kind
from inferfleet_sandbox.standins.gang_labels import EXCLUSIVE, GROUP, GROUP_KEY, LEADER, NAME, REVISION, SIZE, WORKER

STATEFUL_SET = Kind("StatefulSet", "apps", "v1", "statefulsets")


def revision(gang: Json) -> str:
    return hashlib.sha256(json.dumps(gang["spec"]["leaderWorkerTemplate"], sort_keys=True).encode()).hexdigest()[:10]


def service(gang: Json) -> Json:
    spec = {"clusterIP": "None", "selector": {NAME: gang["metadata"]["name"]}, "publishNotReadyAddresses": True}
    return _owned(SERVICE, GANG, gang, {}, spec)


def leaders(gang: Json) -> Json:
    name, templates = gang["metadata"]["name"], gang["spec"]["leaderWorkerTemplate"]
    selector, labels = {NAME: name, WORKER: "0"}, {NAME: name, REVISION: revision(gang)}
    annotations = {SIZE: str(templates.get("size", 1))}
    if topology := gang["metadata"].get("annotations", {}).get(EXCLUSIVE):
        annotations[EXCLUSIVE] = topology
    template = _marked(templates.get("leaderTemplate") or templates["workerTemplate"], selector | labels, annotations)
    return _owned(STATEFUL_SET, GANG, gang, labels, _set(name, gang["spec"].get("replicas", 1), selector, template))


def workers(leader: Json, template: Json, node_selector: dict[str, str]) -> Json:
    meta = leader["metadata"]
    selector = {label: meta["labels"][label] for label in (NAME, GROUP, GROUP_KEY)}
    labels, size = selector | {REVISION: meta["labels"][REVISION]}, meta["annotations"][SIZE]
    template = _marked(template, labels, {SIZE: size, LEADER: meta["name"]})
    if node_selector:
        template["spec"] = template["spec"] | {"nodeSelector": template["spec"].get("nodeSelector", {}) | node_selector}
    spec = _set(selector[NAME], int(size) - 1, selector, template) | {"ordinals": {"start": 1}}
    return _owned(STATEFUL_SET, POD, leader, labels, spec)


def _set(service_name: str, replicas: int, selector: dict[str, str], template: Json) -> Json:
    return {
        "serviceName": service_name,
        "replicas": replicas,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": selector},
        "template": template,
    }


def _marked(template: Json, labels: dict[str, str], annotations: dict[str, str]) -> Json:
    meta = template.get("metadata", {})
    marks = {"labels": meta.get("labels", {}) | labels, "annotations": meta.get("annotations", {}) | annotations}
    return template | {"metadata": meta | marks}


def _owned(kind: Kind, owner_kind: Kind, owner: Json, labels: dict[str, str], spec: Json) -> Json:
    """Each takes its owner's name."""
    name, uid = owner["metadata"]["name"], owner["metadata"]["uid"]
    reference = {"apiVersion": owner_kind.api_version, "kind": owner_kind.name, "name": name, "uid": uid}
    owners = [reference | {"controller": True, "blockOwnerDeletion": True}]
    metadata = {"name": name, "labels": labels, "ownerReferences": owners}
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec}
