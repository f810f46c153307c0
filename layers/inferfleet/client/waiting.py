"""Waits for an endpoint to reach a state, or its rollout a phase."""

from collections.abc import Callable
from typing import get_args

from inferfleet.client.endpoints import Client, current_status
from inferfleet.client.errors import InferfleetError
from inferfleet.model.api.item import desired_state
from inferfleet.model.api.status import Phase, State
from inferfleet.model.base import Json, as_map

CONDITIONS = ("done", "deleted", *(state.lower() for state in State), *get_args(Phase))


def wait_for(
    client: Client,
    name: str,
    condition: str = "done",
    timeout: float | None = None,
    on_change: Callable[[Json], None] | None = None,
) -> Json | None:
    """The item once the condition holds, or None once it is gone. `done` is HEALTHY, STOPPED or deleted.

    Raises `InferfleetError` if the write fails first, and `TimeoutError` at the timeout.
    """
    wanted = condition.strip().lower().replace("-", "_")
    if wanted not in CONDITIONS:
        raise InferfleetError(f"cannot wait for {condition}; the conditions are {', '.join(CONDITIONS)}")
    if wanted != "deleted":
        client.get(name)
    for item in client.watch(name, timeout):
        if item is None:
            break
        status = current_status(item)
        if status and on_change:
            on_change(item)
        if not status or wanted == "deleted" or desired_state(item) == "deleted":
            continue
        state, phase = str(status.get("state")).lower(), as_map(status.get("rollout")).get("phase")
        if wanted in (state, phase) or (wanted == "done" and state in ("healthy", "stopped")):
            return item
        if state == "deploy_failed" and (wanted, phase) != ("rolled_back", "rolling_back"):
            raise InferfleetError(f"{name} is DEPLOY_FAILED: {status.get('message')}")
    if wanted not in ("done", "deleted"):
        raise InferfleetError(f"{name} was deleted before it was {condition}")
    return None
