"""Times the CLI as a user meets it: a new process each time. With `--wait`, that is the item write's whole effect."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from inferfleet_bench import rig
from inferfleet_sandbox.folder import Folder
from inferfleet_sandbox.remote import NAMESPACE, Remote

ROUNDS = 3
# One endpoint's life, so that each command finds the state that it is for.
COMMANDS = """\
--help
schema
completion bash
validate -f -
import -f DEPLOYMENT
cluster rbac --settings SETTINGS
plan -f -
place -f PLACED
apply -f - --wait
apply -f -
list
get NAME
status NAME
events NAME
logs NAME --kubeconfig KUBECONFIG
invoke NAME Hello
check NAME
scale NAME 2 --wait
scale NAME 1 --wait
stop NAME --wait
start NAME --wait
set-image NAME IMAGE.1
wait NAME --for awaiting_approval
rollout status NAME
rollout pause NAME
rollout resume NAME
rollout abort NAME
wait NAME --for rolled_back
rollout retry NAME
wait NAME --for awaiting_approval
rollout approve NAME
rollout watch NAME
history NAME
rollback NAME --wait
canary NAME --image IMAGE.2
canary NAME --remove --wait
deploy NAME --image IMAGE.3
rollout promote NAME --wait
delete NAME --wait
restore NAME --wait
delete NAME --wait
drift check
drift prune --yes
doctor
cluster list
cluster cordon REGION
cluster drain REGION
cluster uncordon REGION
weights push WEIGHTS
weights list
weights verify
weights prune --idle-hours 0
""".splitlines()


def _files(remote: Remote, item: dict[str, object]) -> dict[str, str]:
    pod = {"spec": {"containers": [{"name": "server", "image": rig.IMAGE}]}}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"template": pod}}
    contents = {
        "DEPLOYMENT": deployment | {"metadata": {"name": "imported", "namespace": NAMESPACE}},
        "PLACED": item | {"target_regions": [], "placement": {"regions": 1}},
    }
    for name, content in contents.items():
        (remote.directory / f"{name}.json").write_text(json.dumps(content))
    return {name: str(remote.directory / f"{name}.json") for name in contents}


def time_commands(remote: Remote) -> dict[str, float]:
    env, region = remote.environment(), remote.regions[0]
    item = rig.item("timed", [region]) | {"rollout": {"steps": [{"weight": 50, "hold_seconds": 0, "approve": True}]}}
    remote.aws("s3").put_object(Bucket="sandbox-models", Key="timed/model.safetensors", Body=os.urandom(1 << 20))
    words = _files(remote, item) | {
        "NAME": "timed",
        "REGION": region,
        "SETTINGS": str(Folder(remote.directory).settings),
        "KUBECONFIG": remote.described["clusters"][region]["kubeconfig"],
        "WEIGHTS": "s3://sandbox-models/timed",
        **{f"IMAGE.{number}": f"{rig.IMAGE}-{number}" for number in (1, 2, 3)},
    }

    def run(line: str) -> float:
        argv = [str(Path(sys.executable).with_name("inferfleet")), *(words.get(word, word) for word in line.split())]
        started = time.perf_counter()
        done = subprocess.run(argv, input=json.dumps(item), env=env, capture_output=True, text=True, timeout=120)
        if done.returncode:
            raise RuntimeError(f"{line}: {done.stderr}")
        return time.perf_counter() - started

    times = defaultdict(list)
    for line in COMMANDS * ROUNDS:
        times[f"`{line}`"].append(run(line))
    return {line: statistics.median(runs) for line, runs in times.items()}
