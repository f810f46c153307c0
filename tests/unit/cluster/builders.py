"""Assignments, and the objects and pods that a cluster would have for them."""

import copy
from datetime import UTC, datetime

from inferfleet.decide.cluster.live import Live
from inferfleet.decide.cluster.objects.desired import desired_objects
from inferfleet.decide.cluster.observation.observe import Collected, observe
from inferfleet.model import kinds
from inferfleet.model.api.settings import Gateway
from inferfleet.model.names import CAPACITY, GROUP_INDEX, REVISION, SERVES, owner_labels
from inferfleet.model.state.assignment import Assignment, Gang, Rendering, RevisionAssignment, Work
from tests.unit.installation import GATEWAY, settings

NOW, NAMESPACE, SETTINGS = 1_800_000_000.0, "gco-inference", settings()
SURGE_WAIT, STARTUP = 300, 600
GENERIC, ALB = (Gateway(**GATEWAY | {"controller": controller}) for controller in ("generic", "alb"))
NO_GPU = "0/2 nodes are available: 2 Insufficient nvidia.com/gpu."
TEMPLATE = {"spec": {"containers": [{"name": "server", "image": "vllm/vllm-openai:v0.26.0"}]}}


def rendering(size=None, namespace=NAMESPACE, **fields):
    gang = Gang(size=size, timeout_seconds=900, worker=TEMPLATE) if size else None
    serving = {"framework": "vllm", "port": 8000, "extra_ports": [], "health_path": "/health", "template": TEMPLATE}
    times = {"startup_seconds": STARTUP, "shutdown_seconds": 60}
    return Rendering(namespace=namespace, gpus=size or 1, gang=gang, **serving | times | fields)


def revision(name="a", replicas=1, **fields):
    return RevisionAssignment(revision=name, replicas=replicas, **{"weight": 100, "served": True} | fields)


def work(*revisions, size=None, renderings=None, **fields):
    revisions = revisions or [revision()]
    usual = {"endpoint": "llm", "generation": 7, "issued": [7], "start_by": NOW * 2, "path": "/inference/llm"}
    limits = {"max_restarts": 3, "surge_wait_seconds": SURGE_WAIT, "promoted": revisions[0].revision}
    rendered = {one.revision: rendering(size, spot={"spec": {}} if one.mixed else None) for one in revisions}
    assignment = Assignment(revisions=list(revisions), **usual | limits | fields)
    return Work(assignment=assignment, renderings=rendered | (renderings or {}))


def fields_of(value):
    return {f"f:{key}": fields_of(part) for key, part in value.items()} if isinstance(value, dict) else {}


def applied(wanted):
    """The object as the API server stores it after our apply."""
    live = copy.deepcopy(wanted)
    owned = {
        "metadata": {key: wanted["metadata"][key] for key in ("labels", "annotations") if key in wanted["metadata"]}
    }
    owned |= {key: wanted[key] for key in ("spec", "data") if key in wanted}
    entry = {"manager": "inferfleet", "operation": "Apply", "fieldsV1": fields_of(owned)}
    live["metadata"] |= {"generation": 1, "managedFields": [entry]}
    return live | {"status": {"readyReplicas": 1000}}


def objects_of(work):
    return {ref: applied(wanted) for ref, wanted in desired_objects(work, "test").items()}


def only(objects, kind):
    (found,) = (one for ref, one in objects.items() if ref.kind is kind)
    return found


def budget(work):
    return only(desired_objects(work, "test"), kinds.BUDGET)["spec"]


def pod(uid, state="ready", of="a", node="n1", why=NO_GPU, labels=None):
    """`state` is ready, loading, pending, creating or crashed, and may be followed by ",terminating"."""
    state, _, terminating = state.partition(",")
    created = datetime.fromtimestamp(NOW, UTC).isoformat()
    labels = owner_labels("test", "llm") | {REVISION: of} | ({SERVES: "true"} if labels is None else labels)
    metadata = {"name": uid, "uid": uid, "namespace": NAMESPACE, "labels": labels, "creationTimestamp": created}
    status = {"conditions": [{"type": "Ready", "status": str(state == "ready")}]}
    if state == "pending":
        status["conditions"] = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": why}]
    if state == "creating":
        status["containerStatuses"] = [{"name": "server", "state": {"waiting": {"reason": "ContainerCreating"}}}]
    if state == "crashed":
        ended = {"terminated": {"exitCode": 3}}
        status["containerStatuses"] = [{"name": "server", "restartCount": 1, "lastState": ended}]
    metadata |= {"deletionTimestamp": created} if terminating else {}
    return {"metadata": metadata, "spec": {} if state == "pending" else {"nodeName": node}, "status": status}


def spot_pod(uid, state, capacity="spot"):
    return pod(uid, state, labels={SERVES: "true", CAPACITY: capacity})


def group(index, state="ready", of="a", life=0, **fields):
    """A leader and one worker."""
    labels, name = {GROUP_INDEX: str(index)}, f"{of}-{index}-{life}"
    worker = pod(f"{name}-worker", state.replace("crashed", "loading"), of, labels=labels, **fields)
    return [pod(name, state, of, labels=labels | {SERVES: "true"}, **fields), worker]


def look(work, pods=(), previous=None, after=0, objects=None, **collected):
    live = Live(objects_of(work) if objects is None else objects, list(pods))
    return observe(work, live, Collected(**collected), previous, SETTINGS, NOW + after)
