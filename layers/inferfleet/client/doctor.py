"""Checks the clusters from where the installation's functions run."""

from collections.abc import Iterable

from inferfleet.client.endpoints import Client
from inferfleet.client.operations import ask, clusters
from inferfleet.model.api.doctor import Check


def diagnose(client: Client, regions: Iterable[str] = ()) -> list[Check]:
    """Checks these regions' clusters, or all. A cluster whose functions do not answer fails after 45 s."""
    answer = ask(client, {"doctor": list(clusters(client, regions))})
    return [Check.model_validate(check) for check in answer["checks"]]
