"""Brings records of format 1 to format 2 as they are read. Each is stored as format 2 when it next changes."""

from collections.abc import Callable

from inferfleet.model.base import Json


def _renamed(fields: Json, **names: str) -> Json:
    return {names.get(name, name): value for name, value in fields.items()}


def _assigned(slot: Json) -> Json:
    return _renamed(slot, condemned="aborted")


def _assignment(old: Json) -> Json:
    return _renamed(old | {"slots": [_assigned(slot) for slot in old["slots"]]}, slots="revisions")


def _work(old: Json) -> Json:
    return _renamed(old | {"assignment": _assignment(old["assignment"])}, trial="analysis_run")


def _with_verdict(old: Json) -> Json:
    return old | {"verdict": old["verdict"] and _renamed(old["verdict"], trial="run")}


def _observation(old: Json) -> Json:
    return _renamed(_with_verdict(old), route_trouble="route_problem") | {
        "revisions": {name: _renamed(seen, trouble="problem") for name, seen in old["revisions"].items()},
        "found": [_renamed(one | {"slot": _assigned(one["slot"])}, slot="assigned") for one in old["found"]],
    }


def _request(old: Json) -> Json:
    return old | {"work": old["work"] and _work(old["work"])}


# By the name of the record's class. The others have not changed.
FROM_FORMAT_1: dict[str, Callable[[Json], Json]] = {
    "Work": _work,
    "Observation": _observation,
    "Evidence": _with_verdict,
    "ClusterRequest": _request,
}
