"""What an item asks for, read without the product's help."""

from tests.simulation.endpoint import STATUS_FIELDS, region_of


def users_fields(item):
    """Leaves out what the product may write."""
    state = item.get("desired_state", "deploying")
    fields = {name: value for name, value in item.items() if name not in STATUS_FIELDS}
    return fields | {"desired_state": "running" if state == "deploying" else state}


def serves(item):
    return item is not None and item.get("desired_state", "deploying") in ("deploying", "running")


def is_deleted(item):
    return item is None or item.get("desired_state") == "deleted"


def allows(item, cluster):
    return region_of(cluster) in allowed_regions(item, [region_of(cluster)])


def allowed_regions(item, every):
    if "placement" in item:
        return item["placement"].get("allowed_regions") or list(every)
    return item.get("target_regions", [])


def fewest_replicas(item, region):
    """An autoscaler may keep more, also after it is turned off."""
    if not serves(item) or not allows(item, region):
        return 0
    spec = item["spec"]
    if "autoscaling" in spec:
        return spec["autoscaling"].get("min_replicas", 1)
    return spec.get("region_overrides", {}).get(region_of(region), {}).get("replicas", spec.get("replicas", 1))


def steps(item):
    """An empty list counts as no value, like every blank in an item."""
    return item.get("rollout", {}).get("steps") or [{"weight": 10}, {"weight": 50}]


def has_builtin_checks(item):
    return "all" not in item.get("rollout", {}).get("builtin_checks", {}).get("skip", [])


def command(item):
    return item and item.get("rollout", {}).get("command")


def allows_downtime(item):
    return item is not None and item.get("rollout", {}).get("allow_downtime", False)


def is_refused(status):
    failure = status.get("failure") or {}
    return failure.get("stage") == "configuration" or failure.get("code", "").startswith(("WEIGHTS_", "INTERNAL"))


def revision_fields(item):
    """These, and more, decide which revisions the item asks for."""
    return item and (item["spec"], item.get("namespace"), item.get("placement"), item.get("target_regions"))
