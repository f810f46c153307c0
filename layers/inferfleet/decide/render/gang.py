"""What a pod needs to be one of a gang."""

from inferfleet.decide.render.patches import HANDLERS, PROBES
from inferfleet.decide.render.pod_policy import values_at
from inferfleet.model.api.spec import GangSpec
from inferfleet.model.base import Json
from inferfleet.model.names import GROUP_KEY

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"

# A worker's preStop hook, given the leader's port. It waits, since the leader needs its workers to finish requests.
WAIT_FOR_LEADER = """\
import os, socket, sys, time
while True:
    socket.create_connection((os.environ["LWS_LEADER_ADDRESS"], int(sys.argv[1])), 5).close()
    time.sleep(1)
"""


def gang_affinity(gang: GangSpec, labels: dict[str, str]) -> Json:
    """A group prefers one zone whether it is packed or spread, since its pods talk all the time."""

    def with_its_group(topology: str) -> Json:
        return {"topologyKey": topology, "labelSelector": {"matchLabels": labels}, "matchLabelKeys": [GROUP_KEY]}

    near = [ZONE, HOST] if gang.placement == "pack" else [ZONE]
    preferred = [{"weight": 100, "podAffinityTerm": with_its_group(topology)} for topology in near]
    affinity: Json = {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    if gang.placement == "spread":
        affinity["podAntiAffinity"] = {"requiredDuringSchedulingIgnoredDuringExecution": [with_its_group(HOST)]}
    return affinity


def drop_leader_probes(worker: Json) -> Json:
    """Drops a worker's probes that have no handler, which a patch that only tunes the leader's leaves behind."""
    for container in values_at(worker, "spec.containers.*"):
        for name in PROBES:
            probe = next(values_at(container, name), None)
            if isinstance(probe, dict) and probe.keys().isdisjoint(HANDLERS):
                del container[name]
    return worker


def worker_hook(port: int) -> Json:
    return {"exec": {"command": ["python3", "-c", WAIT_FOR_LEADER, str(port)]}}
