"""Turns what people already run into items. Nothing is written anywhere."""

from collections.abc import Iterable, Sequence

from inferfleet.client.errors import InferfleetError
from inferfleet.client.importing.gco import from_row, table_rows
from inferfleet.client.importing.manifests import from_manifests
from inferfleet.client.importing.result import Import, Imported
from inferfleet.model.api.item import KEY
from inferfleet.model.base import Json

__all__ = ["Import", "Imported", "import_documents", "table_rows"]


def import_documents(
    documents: Iterable[Json], *, regions: Sequence[str] = (), namespace: str | None = None, name: str | None = None
) -> Import:
    """Imports any mix of Kubernetes objects, Lists and GCO's rows. The options override what the documents say."""
    documents = list(documents)
    result = from_manifests([one for one in documents if KEY not in one])
    for row in (one for one in documents if KEY in one):
        from_row(row, result)
    if not result.endpoints:
        raise InferfleetError("\n".join(["there is no Deployment and no row to import", *result.skipped]))
    if name and len(result.endpoints) > 1:
        raise InferfleetError(f"--name names one endpoint, and there are {len(result.endpoints)}")
    given = {KEY: name, "target_regions": list(regions), "namespace": namespace}
    taken: list[object] = []
    for endpoint in result.endpoints:
        endpoint.finish({attribute: value for attribute, value in given.items() if value})
        if endpoint.item[KEY] in taken:
            endpoint.problems.append(f"{KEY}: another endpoint has this name too")
        taken.append(endpoint.item[KEY])
    return result
