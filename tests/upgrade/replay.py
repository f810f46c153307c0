"""Puts a recording into a running sandbox, as if its release had been running there until a moment ago."""

import base64
import json
import re
import time
from collections import Counter
from dataclasses import asdict
from datetime import datetime, timedelta

from inferfleet_sandbox.remote import until
from tests.upgrade.recording import (
    MANAGER,
    REGIONS,
    Recording,
    body_of,
    collection_path,
    our_objects,
    table_names,
    upload_model,
    with_body,
)

INSTANCE = "app.kubernetes.io/instance"
PATIENCE_SECONDS = 120
# Events and deleted endpoints expire after 30 days, which is the furthest that a stored time looks ahead.
HORIZON_SECONDS = 31 * 86400
# A time is in seconds or in milliseconds. An event's key pads the milliseconds with two zeros.
EPOCH_TIME = re.compile(r"(?<![\w.])(?P<padding>00)?(?P<seconds>\d{10})(?P<milliseconds>\d{3})?(?!\w)")
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")


def brought_here(recording, fleet):
    """The recording with this sandbox's gateway URLs, and with every time moved so that it ended just now."""
    about = recording.about
    offset = int(time.time()) - about["ended"]
    urls = {
        cluster["gateways"][0]["url"]: fleet.described["clusters"][region]["gateway_url"]
        for region, cluster in about["settings"]["clusters"].items()
    }

    def move_epoch_time(found):
        seconds = int(found["seconds"])
        if not about["began"] <= seconds <= about["ended"] + HORIZON_SECONDS:
            return found[0]
        return f"{found['padding'] or ''}{seconds + offset}{found['milliseconds'] or ''}"

    def move_iso_time(found):
        return (datetime.fromisoformat(found[0]) + timedelta(seconds=offset)).isoformat()

    def rewrite(text):
        text = re.sub("|".join(map(re.escape, urls)), lambda found: urls[found[0]], text)
        return ISO_TIME.sub(move_iso_time, EPOCH_TIME.sub(move_epoch_time, text))

    moved = Recording(**json.loads(rewrite(json.dumps(asdict(recording)))))
    moved.tables["state"] = [
        with_body(row, rewrite(body_of(original))) if "body" in row else row
        for row, original in zip(moved.tables["state"], recording.tables["state"], strict=True)
    ]
    return moved


def owned_part(value, owned):
    """The part of `value` that a `fieldsV1` set names. Applying more would make us own Kubernetes' defaults."""
    children = {name: below for name, below in owned.items() if name != "."}
    if not children:
        return value
    if isinstance(value, dict):
        return {name: owned_part(one, children[f"f:{name}"]) for name, one in value.items() if f"f:{name}" in children}
    keyed = [(json.loads(name[2:]), below) for name, below in children.items() if name.startswith("k:")]
    if not keyed:
        return [one for one in value if one in [json.loads(name[2:]) for name in children]]
    return [owned_part(one, below) for one in value for key, below in keyed if key.items() <= one.items()]


def apply(fleet, region, recorded):
    metadata = recorded["metadata"]
    (entry,) = (one for one in metadata["managedFields"] if one["manager"] == MANAGER)
    wanted = {"apiVersion": recorded["apiVersion"], "kind": recorded["kind"]} | owned_part(recorded, entry["fieldsV1"])
    wanted.setdefault("metadata", {})["name"] = metadata["name"]
    path = f"{collection_path(recorded['kind'])}/{metadata['name']}?fieldManager={MANAGER}"
    applied = fleet.clusters[region].request("PATCH", path, wanted, "apply-patch+yaml")
    (made,) = applied["metadata"]["managedFields"]
    # How finely a custom kind's fields are owned depends on its schema, which may differ from the recording's.
    custom = "." in recorded["apiVersion"]
    assert custom or made["fieldsV1"] == entry["fieldsV1"], f"{path} is not owned as it was recorded"


def is_ready(pod):
    return any(one["type"] == "Ready" and one["status"] == "True" for one in pod["status"].get("conditions", []))


def ready_pods(objects):
    """Counts by the names' prefix, which holds the hash of the pod template and so shows that it is the same."""
    return Counter(one["metadata"]["generateName"] for one in objects if one["kind"] == "Pod" and is_ready(one))


def fill_clusters(fleet, recording):
    upload_model(fleet)
    for region, objects in recording.clusters.items():
        for one in objects:
            if one["kind"] != "Pod":
                apply(fleet, region, one)

    def is_serving(region):
        routed = all(route.get("status", {}).get("parents") for route in our_objects(fleet, region, "HTTPRoute"))
        return routed and ready_pods(our_objects(fleet, region, "Pod")) == ready_pods(recording.clusters[region])

    until(lambda: all(map(is_serving, recording.clusters)), PATIENCE_SECONDS, every=0.5)


def endpoint_of(row):
    """The endpoint that a state table's row belongs to, or None for a row that all of them share."""
    kind, _, scope = row["pk"]["S"].partition("#")
    if kind in ("claim", "cluster"):
        return None
    return scope if kind in ("revision", "event") else row["sk"]["S"]


def write_together(fleet, endpoints=(), state=()):
    names = table_names(fleet)
    state = [row | {"body": {"B": base64.b64decode(row["body"]["B"])}} for row in state]
    puts = [
        {"Put": {"TableName": names[table], "Item": row}}
        for table, rows in (("endpoints", endpoints), ("state", state))
        for row in rows
    ]
    fleet.aws("dynamodb").transact_write_items(TransactItems=puts)


def replay(fleet, original):
    """Returns the recording as it was loaded, and the pods that ran before the functions could know of them."""
    recording = brought_here(original, fleet)
    fill_clusters(fleet, recording)
    pods = running_pods(fleet)

    # The pods took a while to start, so the heartbeats are moved again, or the clusters would seem unreachable.
    # The leases are left out, because their holders ran in the other sandbox.
    latest = brought_here(original, fleet).tables["state"]
    write_together(fleet, state=[row for row in latest if endpoint_of(row) is None and row["sk"]["S"] != "lease"])

    # The functions are running, so each endpoint arrives in one transaction and is never seen in part.
    for name in recording.answers:
        write_together(
            fleet,
            endpoints=[row for row in recording.tables["endpoints"] if row["endpoint_name"]["S"] == name],
            state=[row for row in recording.tables["state"] if endpoint_of(row) == name],
        )
    return recording, pods


def running_pods(fleet, endpoint=None):
    """Each pod that is not being deleted, with its UID and how often its containers have restarted."""
    return {
        (region, pod["metadata"]["name"]): (
            pod["metadata"]["uid"],
            sum(one["restartCount"] for one in pod["status"].get("containerStatuses", [])),
        )
        for region in REGIONS
        for pod in our_objects(fleet, region, "Pod")
        if "deletionTimestamp" not in pod["metadata"] and endpoint in (None, pod["metadata"]["labels"][INSTANCE])
    }
