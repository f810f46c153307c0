"""Checks the clusters from where the installation's functions run."""

from collections.abc import Iterable

from inferfleet.client.endpoints import Client
from inferfleet.client.operations import ask, clusters
from inferfleet.model.api.doctor import Check


def diagnose(client: Client, regions: Iterable[str] = ()) -> list[Check]:
    """By default of every cluster. One whose functions do not answer takes 45 s to be called failed."""
    answer = ask(client, {"checkup": list(clusters(client, regions))})
    return [Check.model_validate(check) for check in answer["checks"]]
