"""Pins, mirrors and caches of model weights."""

import os
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from inferfleet.adapters.aws.mirrors import MirrorBucket
from inferfleet.adapters.aws.sources import Bounds, Sources, s3_client
from inferfleet.client.endpoints import Client, Written
from inferfleet.client.errors import InferfleetError
from inferfleet.client.operations import ask, chosen
from inferfleet.model.api.weights import MOST_FILES
from inferfleet.model.base import Json
from inferfleet.model.state import keys
from inferfleet.weights.manifest import Manifest

Verb = Literal["list", "verify", "prune"]


@dataclass(frozen=True)
class Stores:
    sources: Sources
    """With your own credentials, and your `HF_TOKEN`."""
    mirrors: dict[str, MirrorBucket]
    caches: list[tuple[str, str]]
    """The cluster and namespace of each shared cache."""
    in_use: set[str]
    """The identities of every endpoint's kept revisions."""


def stores(client: Client, regions: Sequence[str] = ()) -> Stores:
    known = ask(client, {"weights": True})
    ids = chosen({id: one["region"] for id, one in known["clusters"].items()}, regions)
    clusters = [known["clusters"][id] for id in ids]
    # Siblings share a mirror, unless they are in different accounts.
    mirrors = {one["mirror"]: one for one in reversed(clusters) if one["mirror"]}
    in_region = Counter(one["region"] for one in mirrors.values())
    return Stores(
        sources=Sources(s3_client(client.session, client.region), known["hub_endpoint"], os.environ.get("HF_TOKEN")),
        mirrors={
            one["place" if in_region[one["region"]] > 1 else "region"]: MirrorBucket(
                s3_client(client.session, one["region"]), url
            )
            for url, one in reversed(mirrors.items())
        },
        caches=[(id, namespace) for id in ids for namespace in known["clusters"][id]["namespaces"]],
        in_use=set(known["in_use"]),
    )


def manifest_of(client: Client, sources: Sources, what: str) -> Manifest:
    """An endpoint's pinned weights; or, for a source, what it holds now."""
    record = None if "/" in what or "@" in what else client.state.endpoint(what)
    if record is None or record.accepted.intent is None or record.gone:
        return sources.pin(what, Bounds(max_files=MOST_FILES))
    revision = client.state.get(keys.revision(what, record.accepted.intent.revision))
    manifest = client.state.get(keys.manifest(what, revision.weights)) if revision and revision.weights else None
    if manifest is None:
        raise InferfleetError(f"{what} has no pinned weights")
    return Manifest.loads(manifest.text)


def refresh(client: Client, name: str) -> Written:
    """Pins the endpoint's source again. If it has moved, that is a rollout."""

    def change(spec: Json) -> None:
        if not spec.get("model_source"):
            raise InferfleetError(f"{name} has no model_source")
        spec["weights"] = (spec.get("weights") or {}) | {
            "refresh": datetime.now(UTC).isoformat(timespec="milliseconds")
        }

    return client.edit_spec(name, change)


def upkeep(
    client: Client, caches: Iterable[tuple[str, str]], verb: Verb, arguments: Sequence[str] = (), timeout: float = 3600
) -> Iterator[tuple[tuple[str, str], Json]]:
    """Runs a Job on each shared cache, all at once, and gives the reports as they come."""
    waiting, deadline = {cache: uuid.uuid4().hex for cache in caches}, time.monotonic() + timeout
    while waiting:
        if time.monotonic() > deadline:
            raise TimeoutError(", ".join(f"the cache in {cluster}, {namespace}" for cluster, namespace in waiting))
        for (cluster, namespace), request_id in list(waiting.items()):
            job = {"namespace": namespace, "verb": verb, "arguments": list(arguments)}
            if report := ask(client, {"cache_job": job, "cluster": cluster, "id": request_id})["report"]:
                del waiting[cluster, namespace]
                yield (cluster, namespace), report
        time.sleep(0.5 if waiting else 0)
