"""An endpoint's last revisions: who asked for each, when, and its one outcome."""

from inferfleet.decide.control.rollout.gate import Watched
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.state.accepted import Accepted
from inferfleet.model.state.rollout import Entry, Outcome, Releases

KEPT = 20


def begin(snapshot: Snapshot, accepted: Accepted, releases: Releases, revision: str) -> Releases:
    """A revision that is asked for again moves to the end, and its earlier outcome is replaced."""
    entry = Entry(
        revision=revision,
        origin=accepted.revisions[revision].origin,
        image=(snapshot.revision(revision).spec or {}).get("image"),
        at=snapshot.timestamp,
        by=accepted.author,
        request_id=accepted.request_id,
    )
    earlier = [
        one.but(outcome="superseded") if one.outcome == "started" else one
        for one in releases.history
        if one.revision != revision
    ]
    # However many attempts fail, `rollback` must still find what served.
    spare = [one for one in earlier if one.revision not in (releases.stable, releases.previous_stable)]
    dropped = spare[: max(len(earlier) + 1 - KEPT, 0)]
    return releases.but(history=[*(one for one in earlier if one not in dropped), entry])


def conclude(releases: Releases, revision: str | None, outcome: Outcome, message: str = "") -> Releases:
    return releases.but(
        history=[
            one.but(outcome=outcome, message=message) if one.revision == revision else one for one in releases.history
        ]
    )


def note_evidence(releases: Releases, revision: str, clusters: list[Watched]) -> Releases:
    figures = {
        one.deployment.region: verdict.evidence for one in clusters if (verdict := one.verdict) and verdict.evidence
    }

    def noted(entry: Entry) -> Entry:
        return entry.but(evidence=entry.evidence | {r: entry.evidence.get(r, {}) | new for r, new in figures.items()})

    return releases.but(history=[noted(entry) if entry.revision == revision else entry for entry in releases.history])
