"""The marks on a group's pods."""

from inferfleet.model.base import Json
from inferfleet_sandbox.standins.program import ANNOTATION

PREFIX = "leaderworkerset.sigs.k8s.io/"
NAME = f"{PREFIX}name"
GROUP = f"{PREFIX}group-index"
WORKER = f"{PREFIX}worker-index"
GROUP_KEY = f"{PREFIX}group-key"
REVISION = f"{PREFIX}template-revision-hash"

# Annotations.
SIZE = f"{PREFIX}size"
LEADER = f"{PREFIX}leader-name"
EXCLUSIVE = f"{PREFIX}exclusive-topology"
ALONE_KNOB = "SIM_AWAITING_WORKERS"
ALONE = ANNOTATION + ALONE_KNOB


def is_worker(pod: Json) -> bool:
    return bool(pod["metadata"].get("labels", {}).get(WORKER, "0") != "0")
