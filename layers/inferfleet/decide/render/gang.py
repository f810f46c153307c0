"""What a pod needs to be one of a gang."""

from inferfleet.decide.render.pod_policy import values_at
from inferfleet.model.api.spec import GangSpec
from inferfleet.model.base import Json
from inferfleet.model.names import GROUP_KEY

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"

# The leader cannot finish its requests without its workers. Runs with: the leader's port.
WAIT_FOR_LEADER = """\
import os, socket, sys, time
while True:
    socket.create_connection((os.environ["LWS_LEADER_ADDRESS"], int(sys.argv[1])), 5).close()
    time.sleep(1)
"""


def gang_affinity(gang: GangSpec, labels: dict[str, str]) -> Json:
    """Either way a group prefers one zone, since its pods talk all the time."""

    def with_its_group(topology: str) -> Json:
        return {"topologyKey": topology, "labelSelector": {"matchLabels": labels}, "matchLabelKeys": [GROUP_KEY]}

    near = [ZONE, HOST] if gang.placement == "pack" else [ZONE]
    preferred = [{"weight": 100, "podAffinityTerm": with_its_group(topology)} for topology in near]
    affinity: Json = {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    if gang.placement == "spread":
        affinity["podAntiAffinity"] = {"requiredDuringSchedulingIgnoredDuringExecution": [with_its_group(HOST)]}
    return affinity


def drop_leader_probes(worker: Json) -> Json:
    """A patch that only tunes the leader's probe leaves a worker one with no action, which Kubernetes refuses."""
    for container in values_at(worker, "spec.containers.*"):
        for name in ("startupProbe", "readinessProbe", "livenessProbe"):
            probe = next(values_at(container, name), None)
            if isinstance(probe, dict) and probe.keys().isdisjoint(("exec", "httpGet", "tcpSocket", "grpc")):
                del container[name]
    return worker


def worker_hook(port: int) -> Json:
    return {"exec": {"command": ["python3", "-c", WAIT_FOR_LEADER, str(port)]}}
