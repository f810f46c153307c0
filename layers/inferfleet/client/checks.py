"""Runs an endpoint's checks now, on every pod."""

import time
import uuid
from collections.abc import Iterable

from pydantic import BaseModel

from inferfleet.checks.plan import Outcome
from inferfleet.client.endpoints import Client
from inferfleet.client.errors import InferfleetError
from inferfleet.client.operations import ask
from inferfleet.model.base import Json

# A cluster whose functions work says within seconds which pods it has.
SILENCE_SECONDS = 45


class PodResult(BaseModel, frozen=True):
    region: str
    pod: str | None = None
    """None if the region's pods could not be checked at all."""
    revision: str | None = None
    outcome: Outcome
    message: str


def check(client: Client, name: str, regions: Iterable[str] = (), timeout: float | None = None) -> list[PodResult]:
    """Each pod is compared with the others of its revision in its region. By default every region is checked."""
    present, chosen = client.get(name).get("region_status") or {}, list(regions)
    if stray := [region for region in chosen if region not in present]:
        raise InferfleetError(f"{name} is not in {', '.join(stray)}; it is in {', '.join(present) or 'no region'}")
    request, started = {"check": name, "regions": chosen, "id": uuid.uuid4().hex}, time.monotonic()
    while True:
        answers, waited = ask(client, request), time.monotonic() - started
        waiting = [one for one in answers.values() if not one["answered"]]
        if all(one["pods"] is None and waited > SILENCE_SECONDS for one in waiting):
            break
        if timeout is not None and waited > timeout:
            raise TimeoutError(f"the checks of {name}")
        time.sleep(min(0.2 + waited / 10, 5))
    if not (results := [result for region, one in sorted(answers.items()) for result in _results(region, one)]):
        raise InferfleetError(f"{name} has no pod to check; see `inferfleet status {name}`")
    return results


def _results(region: str, answer: Json) -> list[PodResult]:
    if answer["failure"] or answer["pods"] is None:
        why = answer["failure"]["message"] if answer["failure"] else "the cluster's functions did not answer"
        return [PodResult(region=region, outcome="blocked", message=why)]
    return [PodResult(region=region, **pod) for pod in answer["pods"]]
