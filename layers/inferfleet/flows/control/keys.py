"""Creates, lists and revokes the router's keys. A key is made by its owner's client, and only its hash comes here."""

from inferfleet.flows.control.converge import Control
from inferfleet.flows.control.operate import answers_of
from inferfleet.model.api.keys import MOST_KEYS, KeySummary
from inferfleet.model.base import Json
from inferfleet.model.resources import Partition
from inferfleet.model.state import keys
from inferfleet.model.state.requests import ROUTER_PREFIX
from inferfleet.model.state.router import ApiKey, KeyReceipt

PATIENCE_SECONDS = 10


def _unknown(control: Control) -> set[str]:
    """The keys that some cluster has in a newer state than the table, as after the table was lost or restored."""
    return {name for id in control.settings.clusters for name in control.state.cluster(id).heartbeat().unknown_keys}


def list_keys(control: Control) -> Json:
    now, summaries = control.clock(), {name: KeySummary(name=name, state="unknown") for name in _unknown(control)}
    for name, key in control.state.api_keys().items():
        expired = key.policy.expires_at is not None and key.policy.expires_at <= now
        # A record that is newer than the last sweep has overruled what that sweep found.
        lost = name in summaries and key.changed_at < now - 2 * control.settings.timings.sweep_seconds
        summaries[name] = KeySummary(
            name=name,
            state="unknown" if lost else "revoked" if key.revoked else "expired" if expired else "active",
            hint=key.hint,
            created_at=key.created_at,
            policy=key.policy,
        )
    return {"keys": [summaries[name].model_dump(mode="json") for name in sorted(summaries)]}


def create_key(control: Control, name: str, key: ApiKey) -> Json:
    present = control.state.get(keys.api_key(name))
    if (present and not present.revoked) or (present is None and name in _unknown(control)):
        return {"refusal": f"there is a key {name} already; give another name, or revoke that key first"}
    if present is None and len(control.state.api_keys()) >= MOST_KEYS:
        return {"refusal": f"there are {MOST_KEYS:,} keys, which is the limit; use the name of a revoked one again"}
    return _store(control, name, key.but(created_at=control.clock(), revoked=False), present)


def revoke_key(control: Control, name: str) -> Json:
    present = control.state.get(keys.api_key(name))
    if present is None and name not in _unknown(control):
        return {"refusal": f"there is no key {name}; `inferfleet keys list` shows them"}
    return _store(control, name, (present or ApiKey()).but(hash="", revoked=True), present)


def _store(control: Control, name: str, key: ApiKey, present: ApiKey | None) -> Json:
    """Waits for the clusters that have a router to confirm it. Their sweeps bring it to any that does not."""
    where, settings, now = keys.api_key(name), control.settings, control.clock()
    key = key.but(
        version=present.version if present else 0, changed_at=max(now, present.changed_at + 0.001 if present else 0)
    )
    control.state.commit({where: key}, now)
    control.queues.send((cluster, ROUTER_PREFIX + where.name) for cluster in settings.clusters)

    def confirmed(cluster: str) -> bool | None:
        receipt = control.state.cluster(cluster).recall(Partition.REQUEST, KeyReceipt, [where.name]).get(where.name)
        return (receipt is not None and receipt.changed_at >= key.changed_at) or None

    asked = list(settings.clusters) if settings.router.enabled else []
    answered = answers_of(asked, confirmed, PATIENCE_SECONDS)
    required = settings.router.enabled and settings.router.authentication == "keys"
    return {"unconfirmed": [settings.place_of(id) for id in asked if id not in answered], "required": required}
