"""The writes that bring the router's namespace in line with the settings and the shared records.

The cluster's copy of a key or a listing goes only on a record's word, never for want of a record. So a lost state table
locks nobody out, and a restored one lets no revoked key back in.
"""

import contextlib
from collections.abc import Iterable, Mapping

from inferfleet.decide.cluster.drift.ownership import differences, taking_over
from inferfleet.decide.cluster.live import annotations_of, labels_of
from inferfleet.decide.cluster.objects.changes import Apply, Changes
from inferfleet.decide.cluster.router.objects import APPLIED, PART, router_object
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.kinds import CONFIG_MAP, Objects, Ref
from inferfleet.model.names import digest
from inferfleet.model.state.router import KEY, LISTING, ApiKey, EndpointListing
from inferfleet.router import table

Shared = Mapping[str, ApiKey | EndpointListing]
"""The shared records, by their names."""


def entry_ref(settings: Settings, name: str) -> Ref:
    """A key's name may have characters that an object's may not."""
    own = f"key-{digest(name)}{digest([name])}" if name.startswith(KEY) else f"listing-{name.removeprefix(LISTING)}"
    return Ref(CONFIG_MAP, settings.router_namespace, own)


def _key_in(live: Json | None) -> table.Key | None:
    if live and labels_of(live).get(table.ENTRY_LABEL) == "key":
        with contextlib.suppress(ValueError):
            return table.loads(table.Key, live.get("data", {}).get(table.ENTRY_FILE, ""))
    return None


def _applies(desired: Objects, live: Objects) -> dict[Ref, Apply]:
    due = {}
    for ref, wanted in desired.items():
        found = differences(wanted, live[ref]) if ref in live else []
        if ref not in live or found or annotations_of(live[ref]).get(APPLIED) != annotations_of(wanted)[APPLIED]:
            additions = [one for one in found if one.change == "added"]
            due[ref] = Apply(wanted, taking_over(live[ref], additions) if additions else None)
    return due


def entry_changes(settings: Settings, cluster: str, shared: Shared, live: Objects) -> Changes:
    desired, gone = {}, []
    for name, record in shared.items():
        ref, entry = entry_ref(settings, name), None
        if isinstance(record, ApiKey):
            if (present := _key_in(live.get(ref))) is None or present.changed_at <= record.changed_at:
                policy = record.policy.model_dump()
                entry = table.dumps(
                    table.Key(name.removeprefix(KEY), record.hash, record.changed_at, record.revoked, **policy)
                )
        elif record.path:
            regions = [settings.region_of(cluster), *record.regions]
            clusters = [id for id in record.clusters if id in settings.clusters and settings.region_of(id) in regions]
            entry = table.dumps(table.Listing(name.removeprefix(LISTING), record.path, record.models, clusters))
        elif ref in live:
            gone.append(ref)
        if entry:
            labels = {table.ENTRY_LABEL: name.partition("/")[0]}
            desired[ref] = router_object(settings, ref, {"data": {table.ENTRY_FILE: entry}}, labels)
    return Changes(_applies(desired, live), gone)


def own_changes(desired: Objects, live: Objects, pods: Iterable[Json]) -> Changes:
    """`live` leaves out the present program's parts. An earlier program's stay for as long as a pod has them."""
    mounted = {
        source["configMap"]["name"]
        for pod in pods
        for volume in pod["spec"].get("volumes", [])
        for source in volume.get("projected", {}).get("sources", [])
        if "configMap" in source
    }
    due = _applies(desired, live)
    # Only what we applied counts, since a gateway's controller may copy our labels onto objects of its own.
    spare = [
        ref
        for ref, one in live.items()
        if ref not in desired
        and APPLIED in annotations_of(one)
        and table.ENTRY_LABEL not in labels_of(one)
        and not (PART in labels_of(one) and (due or ref.name in mounted))
    ]
    return Changes(due, spare)


def unknown_keys(shared: Shared, live: Objects) -> list[str]:
    """The keys whose state here is newer than their record, as far as that matters."""
    found = []
    for key in filter(None, map(_key_in, live.values())):
        record = shared.get(KEY + key.name)
        stored = record if isinstance(record, ApiKey) else ApiKey(revoked=True)
        if key.changed_at > stored.changed_at and not (key.revoked and stored.revoked):
            found.append(key.name)
    return sorted(found)
