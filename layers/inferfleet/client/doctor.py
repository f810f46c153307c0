"""Checks the tables and the clusters from where the installation's functions run."""

from collections.abc import Iterable

from inferfleet.client.endpoints import Client
from inferfleet.client.operations import ask, clusters
from inferfleet.model.api.doctor import Check


def diagnose(client: Client, regions: Iterable[str] = ()) -> list[Check]:
    """Checks these clusters or regions, or all and the tables. A cluster that does not answer fails after 45 s."""
    named = list(regions)
    checks = [] if named else ask(client, {"check_tables": True})["checks"]
    # The clusters are asked through the state table.
    if not any(one["outcome"] == "fail" and one["check"] == "table" for one in checks):
        checks += ask(client, {"doctor": list(clusters(client, named))})["checks"]
    return [Check.model_validate(check) for check in checks]
