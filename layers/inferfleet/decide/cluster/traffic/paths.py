"""Which path an endpoint's objects give it, and whether another endpoint's are in the way."""

from collections.abc import Mapping

from inferfleet.decide.cluster.router.route import path_in_table
from inferfleet.decide.cluster.traffic.route import routed_path
from inferfleet.model.api.item import PATH_ROOT, overlap
from inferfleet.model.failure import Code, Failure, failure
from inferfleet.model.kinds import Objects


def custom_path(endpoint: str, objects: Objects) -> str | None:
    path = routed_path(objects) or path_in_table(objects)
    return None if path == f"{PATH_ROOT}/{endpoint}" else path


def path_conflict(endpoint: str, path: str, routed: Mapping[str, Objects]) -> Failure | None:
    """A restored state table may give a path back to an endpoint, though another has had it since."""
    for other, objects in routed.items():
        if other != endpoint and (held := custom_path(other, objects)) and overlap(path, held):
            return failure(Code.PATH_TAKEN, f"ingress_path: the cluster still routes {held} to endpoint {other}")
    return None
