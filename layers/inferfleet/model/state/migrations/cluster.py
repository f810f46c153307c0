"""The records that clusters read and write, of which format 2 only renames fields."""

from inferfleet.model.base import Json


def _renamed(fields: Json, **names: str) -> Json:
    return {names.get(name, name): value for name, value in fields.items()}


def _assigned(slot: Json) -> Json:
    return _renamed(slot, condemned="aborted")


def assignment(old: Json) -> Json:
    return _renamed(old | {"slots": [_assigned(slot) for slot in old["slots"]]}, slots="revisions")


def work(old: Json) -> Json:
    return _renamed(old | {"assignment": assignment(old["assignment"])}, trial="analysis_run")


def with_verdict(old: Json) -> Json:
    return old | {"verdict": old["verdict"] and _renamed(old["verdict"], trial="run")}


def observation(old: Json) -> Json:
    return _renamed(with_verdict(old), route_trouble="route_problem") | {
        "revisions": {name: _renamed(seen, trouble="problem") for name, seen in old["revisions"].items()},
        "found": [_renamed(one | {"slot": _assigned(one["slot"])}, slot="assigned") for one in old["found"]],
    }


def request(old: Json) -> Json:
    return _renamed(old, examine="doctor") | {"work": old["work"] and work(old["work"])}
