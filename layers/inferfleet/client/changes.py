"""Everyday changes to an endpoint, without a file."""

from collections.abc import Mapping, Sequence
from typing import Any

from inferfleet.client.endpoints import Client, Written
from inferfleet.client.errors import InferfleetError
from inferfleet.decide.render.admission import check
from inferfleet.model.api.item import KEY, desired_state
from inferfleet.model.base import Json, storable


def _lay_over(target: Json, fields: Mapping[str, Any]) -> None:
    """Sets the fields on `target`. A field that is None is left as it is, and `env` merges by name."""
    for name, value in storable(fields).items():
        if name == "env" and value and isinstance(target.get("env"), dict):
            target["env"] |= value
        elif value is not None:
            target[name] = value


def deploy(
    client: Client, name: str, *, regions: Sequence[str] = (), namespace: str | None = None, **spec: Any
) -> Written:
    """Creates the endpoint with these `spec` fields; or, if it exists, changes only those that are given."""
    given = {"target_regions": list(regions) or None, "namespace": namespace}
    if client.find(name) is None:
        if not regions:
            raise InferfleetError(f"{name} is new, so say where it serves with --regions")
        item: Json = {KEY: name, "spec": {}}
        _lay_over(item, given)
        _lay_over(item["spec"], spec)
        return client.apply(item)

    def change(item: Json) -> None:
        if desired_state(item) == "deleted":
            raise InferfleetError(f"{name} is being deleted")
        if desired_state(item) == "stopped":
            item["desired_state"] = "deploying"
        if not isinstance(item.get("spec"), dict):
            item["spec"] = {}
        _lay_over(item, given)
        _lay_over(item["spec"], spec)
        if problems := check(item, None)[1]:
            raise InferfleetError("; ".join(problems))

    return client.edit(name, change)


def set_image(client: Client, name: str, image: str) -> Written:
    return client.edit_spec(name, lambda spec: spec.update(image=image))


def set_canary(
    client: Client,
    name: str,
    *,
    image: str | None = None,
    weight: float | None = None,
    replicas: int | None = None,
    model_source: str | None = None,
    args: Sequence[str] | None = None,
    env: Mapping[str, Any] | None = None,
) -> Written:
    """Holds a second revision at a share of the traffic; or changes what is given of the one that is held."""
    what = {"image": image, "model_source": model_source, "args": args, "env": env}

    def change(spec: Json) -> None:
        if not isinstance(spec.get("canary"), dict) or not spec["canary"]:
            if not any(what.values()):
                raise InferfleetError(f"{name} has no canary; give its image, model, arguments or variables")
            spec["canary"] = {}
        _lay_over(spec["canary"], what | {"weight": weight, "replicas": replicas})

    return client.edit_spec(name, change)


def remove_canary(client: Client, name: str) -> Written:
    return client.edit_spec(name, lambda spec: spec.pop("canary", None))
