"""Records what the checked-out release stores, for later releases to be tested against.

Run it on the release's commit: `python -m tests.upgrade.record tests/upgrade/format1`.
"""

import base64
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from inferfleet_sandbox.remote import until
from tests.e2e.harness import EU, US, V1, V2, V3, sandbox
from tests.upgrade.recording import (
    BUCKET,
    COLLECTIONS,
    OVERRIDES,
    REGIONS,
    Recording,
    body_of,
    our_objects,
    table_names,
    upload_model,
    with_body,
)

QUICK = {"steps": [{"weight": 50, "hold_seconds": 0}], "bake_seconds": 0}
GATED = {"steps": [{"weight": 50, "hold_seconds": 1, "approve": True}], "bake_seconds": 0}
PATIENCE_SECONDS = 240
NO_TASK_TOKEN = "not-recorded"


def healthy(endpoint, spec=None, **attributes):
    return endpoint.write(spec, **attributes).reaches("HEALTHY", PATIENCE_SECONDS)


def serving(fleet):
    endpoint = fleet.endpoint(REGIONS, "serving", user_config={"threshold": 1})
    for image in (V1, V2, V3):
        healthy(endpoint, {"image": image}, rollout=QUICK)
    fleet.cli("rollback", endpoint.name, "--wait")


def waiting(fleet):
    endpoint = fleet.endpoint(REGIONS, "waiting", replicas=2)
    healthy(endpoint)
    endpoint.write({"image": V2}, rollout=GATED).reaches_phase("awaiting_approval", PATIENCE_SECONDS, wave=[US])
    fleet.cli("rollout", "approve", endpoint.name)
    endpoint.reaches_phase("awaiting_approval", PATIENCE_SECONDS, wave=[EU])


def held(fleet):
    endpoint = fleet.endpoint([US], "held", replicas=2)
    healthy(endpoint)
    endpoint.write({"canary": {"image": V2, "weight": 20, "replicas": 1}}).reaches_phase("holding", PATIENCE_SECONDS)


def failed(fleet):
    endpoint = fleet.endpoint([US], "failed")
    healthy(endpoint)
    endpoint.write({"image": "example.com/missing:1"}).reaches_phase("rolled_back", PATIENCE_SECONDS)


def commanded(fleet):
    endpoint = fleet.endpoint([EU], "commanded")
    first = healthy(endpoint)["status"]["revision"]
    second = healthy(endpoint, {"image": V2}, rollout=QUICK)["status"]["revision"]
    endpoint.write(rollout=QUICK | {"command": {"id": "back", "action": "rollback", "revision": second}})
    endpoint.until(lambda status, _: status["revision"] == first and endpoint.images(EU) == [V1], PATIENCE_SECONDS)


def stopped(fleet):
    endpoint = fleet.endpoint([US], "stopped", replicas=2)
    healthy(endpoint)
    endpoint.write(desired_state="stopped").reaches("STOPPED", PATIENCE_SECONDS)


def placed(fleet):
    healthy(fleet.endpoint([], "placed", capacity_type="on-demand"), placement={"regions": 1})


def scaled_to_three(fleet, name):
    """Each pod uses exactly the target, so the autoscaler keeps whatever count it has and cannot restore a lost one."""
    policy = {
        "min_replicas": 1,
        "max_replicas": 3,
        "look_back_seconds": 1,
        "upscale_delay_seconds": 0,
        "metrics": [{"type": "memory", "target": 50}],
    }
    endpoint = fleet.endpoint([US], name, autoscaling=policy, env={"SIM_MEMORY": "2Gi"})
    healthy(endpoint)
    (pod,) = endpoint.pods()
    endpoint.steer(pod, SIM_MEMORY="6Gi")
    endpoint.until(lambda _, regions: regions[US]["replicas_ready"] == 3, PATIENCE_SECONDS)
    endpoint.steer(pod, SIM_MEMORY="2Gi")
    fleet.sweeps_pass(2)
    return endpoint, policy


def autoscaled(fleet):
    endpoint, policy = scaled_to_three(fleet, "autoscaled")
    healthy(endpoint, {"autoscaling": policy | {"max_replicas": 5}})


def kept_count(fleet):
    endpoint, policy = scaled_to_three(fleet, "kept-count")
    healthy(endpoint, {"autoscaling": policy | {"enabled": False}})


def pinned(fleet):
    upload_model(fleet)
    healthy(fleet.endpoint([US], "pinned", model_source=f"s3://{BUCKET}/tiny"))


def engine_source(fleet):
    healthy(fleet.endpoint([EU], "engine-source", model_source="example/tiny-model"))


def gang(fleet):
    healthy(fleet.endpoint([EU], "gang", gang={"size": 2}))


def mixed(fleet):
    healthy(fleet.endpoint([EU], "mixed", replicas=3, capacity_type="mixed"))


def deleted(fleet):
    endpoint = fleet.endpoint([US], "deleted", replicas=2)
    healthy(endpoint)
    endpoint.write(desired_state="deleted").is_gone()


STORIES = [
    *(serving, waiting, commanded, autoscaled, kept_count, held, failed),
    *(stopped, placed, pinned, engine_source, gang, mixed, deleted),
]


def rows(fleet, table):
    pages = fleet.aws("dynamodb").get_paginator("scan").paginate(TableName=table, ConsistentRead=True)
    found = [row for page in pages for row in page["Items"]]
    return json.loads(json.dumps(found, default=lambda binary: base64.b64encode(binary).decode()))


def without_task_token(row):
    if row["pk"]["S"] != "endpoint#":
        return row
    text = body_of(row)
    token = (json.loads(text)["rollout"] or {}).get("token")
    return with_body(row, text.replace(token, NO_TASK_TOKEN)) if token else row


def settings_of(fleet):
    settings = json.loads((fleet.directory / "settings.json").read_bytes())
    for cluster in settings["clusters"].values():
        del cluster["endpoint"], cluster["certificate_authority"]
    return settings


def answers_of(fleet, name):
    commands = ("status", "history", "events") if fleet.get(name) else ("events",)
    return {command: fleet.cli_json(command, name) for command in commands}


def capture(fleet, began):
    """Returns None if an item changed meanwhile, since the parts might then disagree."""
    tables = table_names(fleet)
    items = rows(fleet, tables["endpoints"])
    names = sorted(endpoint.name for endpoint in fleet.endpoints)
    with ThreadPoolExecutor(3) as pool:
        answers = dict(zip(names, pool.map(lambda name: answers_of(fleet, name), names), strict=True))
    clusters = {region: [one for kind in COLLECTIONS for one in our_objects(fleet, region, kind)] for region in REGIONS}
    state = [without_task_token(row) for row in rows(fleet, tables["state"])]
    if rows(fleet, tables["endpoints"]) != items:
        return None
    release = subprocess.check_output(["git", "log", "-1", "--format=%h", "--", "layers"], text=True).strip()
    about = {"release": release, "began": int(began), "ended": int(time.time()) + 1, "settings": settings_of(fleet)}
    return Recording(about, {"endpoints": items, "state": state}, clusters, answers)


def record(folder):
    began = time.time()
    with tempfile.TemporaryDirectory() as directory, sandbox(Path(directory), REGIONS, overrides=OVERRIDES) as fleet:
        with ThreadPoolExecutor(len(STORIES)) as pool:
            list(pool.map(lambda story: story(fleet), STORIES))
        fleet.sweeps_pass(2)
        until(lambda: capture(fleet, began), PATIENCE_SECONDS).write(folder)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
