"""What others have done to an endpoint's objects, and whether now is the time to undo it."""

from inferfleet.decide.cluster.drift.ownership import Difference, differences, value_at
from inferfleet.model.base import Json
from inferfleet.model.failure import clip
from inferfleet.model.kinds import Objects, Ref
from inferfleet.model.state.assignment import Assignment
from inferfleet.model.state.drift import Drift, DriftFinding, Sighting
from inferfleet.router.table import ENTRY_FILE

MOST_FINDINGS = 20
# A field that comes back this often, each time within so many sweeps, is being fought over.
STRIKES, WITHIN_SWEEPS = 3, 10
LONGEST_HOLD_SWEEPS = 60
# These carry out scaling and traffic shifts, so a new assignment sets them whatever the drift policy.
_STEERING = ("spec.replicas", "spec.rules", "spec.selector", f"data.{ENTRY_FILE}")
# Any other text may be an env value, or an argument that holds a key.
_PUBLIC_TEXT = {"f:image", "f:resources", "f:nodeSelector", "f:serviceAccountName", "f:selector"}


def _shown(whole: Json, difference: Difference) -> str | None:
    value = value_at(whole, difference.steps)
    if isinstance(value, str) and _PUBLIC_TEXT.intersection(difference.steps):
        return clip(value, 200)
    return str(value).lower() if isinstance(value, int) else None


def findings(assignment: Assignment, written: Objects, live: Objects) -> list[DriftFinding]:
    """`written` are the desired objects that have been applied already."""
    policy, found = assignment.drift, []
    for ref, wanted in written.items() if policy.mode != "ignore" else ():
        if ref not in live:
            found.append(DriftFinding(object=str(ref), field="", change="deleted", manager=None))
        else:
            found += [
                DriftFinding(
                    object=str(ref),
                    field=clip(one.field, 200),
                    change=one.change,
                    manager=one.manager,
                    at=one.at,
                    wanted=_shown(wanted, one),
                    found=_shown(live[ref], one),
                )
                for one in differences(wanted, live[ref])
                if not policy.ignores(ref.kind.name, one.field)
            ]
    return found[:MOST_FINDINGS]


def track(assignment: Assignment, found: list[DriftFinding], before: Drift, sweep_seconds: float, now: float) -> Drift:
    new = [finding for finding in found if finding not in before.findings]
    repairing, strikes, held_until = assignment.drift.mode == "repair", before.strikes, before.held_until
    if new and now >= held_until:
        since = now - WITHIN_SWEEPS * sweep_seconds
        lately = {(one.finding.object, one.finding.field) for one in before.recent if max(one.at, held_until) > since}
        strikes = strikes + 1 if repairing and any((one.object, one.field) in lately for one in new) else 0
        if strikes >= STRIKES:
            held_until = now + sweep_seconds * min(2 ** (strikes - STRIKES + 1), LONGEST_HOLD_SWEEPS)
    return Drift(
        findings=found,
        recent=[*before.recent, *(Sighting(at=now, finding=finding) for finding in new)][-MOST_FINDINGS:],
        strikes=strikes,
        held_until=held_until,
        repair=bool(found) and repairing and now >= held_until,
    )


def sort_out(
    assignment: Assignment, ref: Ref, found: list[Difference], *, repair: bool, new: bool
) -> tuple[list[Difference], list[Difference]]:
    """Returns the differences to undo, and those that an apply leaves alone. `new` says that the object lags."""
    undo = [one for one in found if repair and not assignment.drift.ignores(ref.kind.name, one.field)]
    # In `repair` mode a change that is not yet reported is undone too, since the apply has to happen anyway.
    protected = [
        one for one in found if assignment.drift.mode != "repair" or assignment.drift.ignores(ref.kind.name, one.field)
    ]
    left = [
        one for one in protected if one.change == "changed" and one.manager and not (new and one.field in _STEERING)
    ]
    return undo, left
