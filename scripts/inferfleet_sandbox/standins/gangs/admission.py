"""The webhook that gives each pod of a group what a StatefulSet's template cannot."""

import hashlib
import json
from base64 import b64encode

from aiohttp import web

from inferfleet.model.base import Json
from inferfleet_sandbox.plan import Site
from inferfleet_sandbox.standins import extension
from inferfleet_sandbox.standins.gang_labels import ALONE, EXCLUSIVE, GROUP, GROUP_KEY, NAME, SIZE, WORKER

PATH = "/mutate--v1-pod"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def configuration(site: Site) -> Json:
    authority = b64encode(site.certificates.authority.encode()).decode()
    hook = {
        "name": "mpod.kb.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": extension.REFERENCE | {"path": PATH}, "caBundle": authority},
        "objectSelector": {"matchExpressions": [{"key": NAME, "operator": "Exists"}]},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "lws"},
        "webhooks": [hook],
    }


async def _review(request: web.Request) -> web.Response:
    review = await request.json()
    asked = review.pop("request")
    pod, response = asked["object"], {"uid": asked["uid"], "allowed": True}
    try:
        _enrol(pod, asked["namespace"])
    except (KeyError, ValueError) as error:
        response |= {"allowed": False, "status": {"message": f"not a LeaderWorkerSet's pod: {error!r}"}}
    else:
        patch = [{"op": "replace", "path": f"/{part}", "value": pod[part]} for part in ("metadata", "spec")]
        response |= {"patchType": "JSONPatch", "patch": b64encode(json.dumps(patch).encode()).decode()}
    return web.json_response(review | {"response": response})


ROUTES = [web.post(PATH, _review)]


def _enrol(pod: Json, namespace: str) -> None:
    name, labels, annotations = (pod["metadata"][part] for part in ("name", "labels", "annotations"))
    spec, ordinal = pod["spec"], name.rpartition("-")[2]
    if labels.get(WORKER) == "0":
        labels |= {GROUP: ordinal, GROUP_KEY: hashlib.sha1(f"{namespace}/{name}".encode()).hexdigest()}
        if int(annotations[SIZE]) > 1:
            annotations[ALONE] = "1"
        if topology := annotations.get(EXCLUSIVE):
            _reserve(spec.setdefault("affinity", {}), topology, labels[GROUP_KEY])
    else:
        labels[WORKER] = ordinal
    wiring = {
        "LWS_LEADER_ADDRESS": f"{labels[NAME]}-{labels[GROUP]}.{spec['subdomain']}.{namespace}",
        "LWS_GROUP_SIZE": annotations[SIZE],
        "LWS_WORKER_INDEX": labels[WORKER],
    }
    for container in spec.get("initContainers", []) + spec["containers"]:
        own = [variable for variable in container.get("env", []) if variable["name"] not in wiring]
        container["env"] = [{"name": key, "value": value} for key, value in wiring.items()] + own


def _reserve(affinity: Json, topology: str, group: str) -> None:
    """One group to a topology domain."""
    ours = [{"key": GROUP_KEY, "operator": "In", "values": [group]}]
    others = [{"key": GROUP_KEY, "operator": "Exists"}, {"key": GROUP_KEY, "operator": "NotIn", "values": [group]}]
    for field, expressions in (("podAffinity", ours), ("podAntiAffinity", others)):
        term = {"labelSelector": {"matchExpressions": expressions}, "topologyKey": topology}
        affinity.setdefault(field, {}).setdefault(REQUIRED, []).append(term)
