"""A rollout's life: when one starts, when it may take its next step, and when it has failed.

Only the state machine takes steps forward. Anything that sees a failure goes back at once, so that a rollback
depends on no execution.
"""

from dataclasses import dataclass

from inferfleet.decide.control import history
from inferfleet.decide.control.goals import goal_of, participants, present_step, touched
from inferfleet.decide.control.shift import has_arrived
from inferfleet.decide.control.waves import first_wave
from inferfleet.decide.control.world import ObservedState, World
from inferfleet.model.api.status import Phase
from inferfleet.model.failure import NO_ROOM, Action, Code, Failure, failure
from inferfleet.model.state.analysis import Verdict
from inferfleet.model.state.endpoint import ClusterDeployment, Endpoint, Failed, Rollout


@dataclass(frozen=True)
class Gate:
    """What a rollout is waiting for."""

    phase: Phase
    message: str
    open: bool = False


def _wanted(endpoint: Endpoint) -> tuple[str, bool] | None:
    """The revision that needs a rollout, and whether it is to be held as a canary."""
    intent, target = endpoint.intent, endpoint.target
    goods = {endpoint.sites[region].good for region in endpoint.rolling_regions} - {None}
    if intent is None or target is None or not endpoint.running or not goods:
        return None
    if goods != {target}:
        wanted = (target, False)
    elif intent.canary and intent.canary.revision != target and not (endpoint.override and endpoint.override.rollback):
        wanted = (intent.canary.revision, True)
    else:
        return None
    return None if endpoint.failed and endpoint.failed.revision == wanted[0] else wanted


def steer(endpoint: Endpoint, world: World) -> None:
    """Starts the rollout that the item calls for, in place of any other."""
    endpoint.failed = endpoint.failed or endpoint.failed_canary
    wanted, earlier = _wanted(endpoint), endpoint.active_rollout
    if earlier and wanted == (earlier.revision, earlier.held):
        return
    if earlier:
        earlier.outcome = "superseded"
        if earlier.revision != endpoint.good:
            history.conclude(endpoint, earlier.revision, "superseded")
    if wanted is None or wanted[1]:
        for site in endpoint.sites.values():
            site.base = site.good
    if wanted is None:
        return
    revision, held = wanted
    rollback = endpoint.override is not None and endpoint.override.rollback
    rollout = Rollout(
        id=f"{int(world.now * 1000):x}{endpoint.version % 256:02x}",
        revision=revision,
        held=held,
        direct=not held and (rollback or revision in (endpoint.good, endpoint.previous_good)),
    )
    if earlier and earlier.held and earlier.revision == revision:
        rollout.inherited, rollout.warm = earlier.inherited, touched(endpoint, earlier)
    for site in endpoint.sites.values():
        site.room = 0
    endpoint.rollout = rollout
    history.begin(endpoint, revision, world)


def remember_canary(endpoint: Endpoint) -> None:
    """The item that promotes a held canary no longer says what its weight was."""
    rollout = endpoint.active_rollout
    if rollout and rollout.held and endpoint.intent:
        rollout.inherited = endpoint.intent.canary


def fail(endpoint: Endpoint, cause: Failure, world: World, *, cut: bool) -> None:
    """Every region goes back to its last good revision. With `cut`, traffic does not wait for capacity."""
    rollout = endpoint.active_rollout
    assert rollout is not None
    history.note_evidence(endpoint, rollout.revision, touched(endpoint, rollout), world)
    history.conclude(endpoint, rollout.revision, "failed", cause.message)
    rollout.outcome = "failed"
    endpoint.failed = Failed(revision=rollout.revision, failure=cause)
    if endpoint.intent and endpoint.intent.canary and endpoint.intent.canary.revision == rollout.revision:
        endpoint.failed_canary = endpoint.failed
    if (override := endpoint.override) and not override.rollback and override.revision == rollout.revision:
        # The promotion is over. An earlier one, which succeeded, still stands.
        earlier = endpoint.good not in (None, override.item_revision)
        endpoint.override = override.model_copy(update={"revision": endpoint.good}) if earlier else None
    for site in endpoint.sites.values():
        site.base = site.good
        if cut and site.good != rollout.revision and (slot := site.assignment.revision(rollout.revision)):
            slot.aborted = True


def verdict_of(site: ClusterDeployment, view: ObservedState) -> Verdict | None:
    verdict = view.observation.verdict if view.observation else None
    return verdict if verdict and site.analysis_run and verdict.run == site.analysis_run.id else None


def _failure_in(endpoint: Endpoint, rollout: Rollout, site: ClusterDeployment, view: ObservedState) -> Failure | None:
    slot = site.assignment.revision(rollout.revision)
    if slot is None or slot.aborted or view.dark:
        return None
    if view.fault and view.fault.action is Action.ROLL_BACK:
        return view.fault
    if (verdict := verdict_of(site, view)) and verdict.outcome == "failing":
        return failure(Code.ANALYSIS_FAILED, verdict.message)
    if not view.current or view.observation is None:
        return None
    for problem in (view.of(rollout.revision).problem, view.observation.route_problem):
        if problem and problem.final:
            lone = problem.failure.code in NO_ROOM and site.assignment.revisions[0].replicas == 1 and not site.tight
            hint = "; the only replica was kept serving: set rollout.allow_downtime to let it make room" if lone else ""
            return failure(problem.failure.code, problem.failure.message[:350] + hint)
    return None


def guard(endpoint: Endpoint, world: World) -> None:
    if rollout := endpoint.active_rollout:
        for region in touched(endpoint, rollout):
            site = endpoint.sites[region]
            if cause := _failure_in(endpoint, rollout, site, world.view(region, site)):
                fail(endpoint, failure(cause.code, f"{region}: {cause.message}"), world, cut=True)
                return


def get_unstuck(endpoint: Endpoint, world: World) -> None:
    """Where the way back to the old revision is shut, a rollout starts from what serves."""
    rollout = endpoint.active_rollout
    for region in touched(endpoint, rollout) if rollout else ():
        site = endpoint.sites[region]
        view, serving = world.view(region, site), max(site.assignment.kept, key=lambda slot: slot.weight, default=None)
        problem = view.of(site.base).problem
        if view.current and problem and problem.final and serving and rollout and serving.revision != rollout.revision:
            site.base, serving.aborted = serving.revision, False


def next_wave(endpoint: Endpoint, rollout: Rollout) -> list[str]:
    assert endpoint.intent is not None
    left = [region for region in participants(endpoint, rollout) if region not in (*rollout.done, *rollout.wave)]
    return first_wave(endpoint.intent.policy.waves, left, rollout.waves_begun)


def _region_wait(endpoint: Endpoint, rollout: Rollout, region: str, view: ObservedState) -> str | None:
    """What keeps a region from counting as healthy on the rollout's revision."""
    site, goal = endpoint.sites[region], goal_of(endpoint, region)
    assert goal is not None
    if not goal.replicas:
        return None
    if rollout.revision not in (goal.stable, goal.canary):
        return f"{region} is undoing an earlier rollout"
    if not has_arrived(goal, site, view):
        problem = view.of(rollout.revision).problem
        cause = view.fault or (problem.failure if problem and problem.failure.code is not Code.NOT_READY else None)
        return f"{region} is moving replicas and traffic" + (f" ({cause.message})" if cause else "")
    if region not in rollout.wave or rollout.direct or (rollout.held and not goal.weight):
        return None
    verdict = verdict_of(site, view)
    return None if verdict and verdict.held == rollout.step else f"{region} is being judged"


def gate(endpoint: Endpoint, rollout: Rollout, world: World) -> Gate:
    regions = touched(endpoint, rollout)
    views = {region: world.view(region, endpoint.sites[region]) for region in regions}
    if rollout.paused:
        return Gate("paused", "paused by a command; resume it to go on")
    for region, view in views.items():
        verdict = verdict_of(endpoint.sites[region], view)
        if view.dark:
            return Gate("paused", view.dark.message)
        if verdict and verdict.outcome == "no_data" and not rollout.direct:
            return Gate("paused", f"{region}: {verdict.message}")
    in_wave, step = any(region in rollout.wave for region in regions), present_step(endpoint, rollout)
    if rollout.held and not rollout.wave and not next_wave(endpoint, rollout):
        return Gate("holding", "make the canary the spec to promote it, or remove it to roll it back")
    for region in regions:
        reached = region in (*rollout.wave, *rollout.done)
        if reached and (wait := _region_wait(endpoint, rollout, region, views[region])):
            run = endpoint.sites[region].analysis_run
            baking = in_wave and step is None and run is not None and run.stage is not None
            return Gate("baking" if baking else "progressing", wait)
    if in_wave and step and step.approve and not rollout.approved:
        return Gate("awaiting_approval", f"step {rollout.step} has passed and waits for approval")
    return Gate("progressing", "taking the next step", open=True)


def advance(endpoint: Endpoint, world: World) -> None:
    """Takes one step, if it is due."""
    rollout = endpoint.active_rollout
    if rollout is None or not gate(endpoint, rollout, world).open:
        return
    wave = [region for region in touched(endpoint, rollout) if region in rollout.wave]
    history.note_evidence(endpoint, rollout.revision, wave, world)
    rollout.approved = False
    if wave and not rollout.held and present_step(endpoint, rollout):
        rollout.stage, rollout.step = rollout.stage + 1, rollout.step + 1
        return
    rollout.done += wave
    rollout.wave, rollout.stage = next_wave(endpoint, rollout), 0
    if not rollout.held:
        for region in wave:
            endpoint.sites[region].base = rollout.revision
    if rollout.wave:
        _begin_wave(endpoint, rollout, world)
    elif not rollout.held:
        rollout.outcome = "completed"
        history.conclude(endpoint, rollout.revision, "completed")
        for region in participants(endpoint, rollout):
            endpoint.sites[region].good = rollout.revision


def _begin_wave(endpoint: Endpoint, rollout: Rollout, world: World) -> None:
    rollout.waves_begun, rollout.step = rollout.waves_begun + 1, rollout.step + 1
    for region in rollout.wave:
        site = endpoint.sites[region]
        view = world.view(region, site)
        idle = view.current and not any(view.of(slot.revision).ready for slot in site.assignment.revisions)
        if (site.dormant or idle) and not any(slot.aborted for slot in site.assignment.revisions):
            rollout.unopposed.append(region)


def forget_departed(endpoint: Endpoint) -> None:
    """A region that is removed and added again has not had its wave."""
    if rollout := endpoint.active_rollout:
        for regions in (rollout.wave, rollout.done, rollout.warm, rollout.unopposed):
            regions[:] = [region for region in regions if region in endpoint.regions]
