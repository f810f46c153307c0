"""The rollout's state machine by itself, under any edits of the steps."""

from hypothesis import given, settings
from hypothesis import strategies as st

from inferfleet.decide.control.rollout.machine import Approved, Ended, ItemRead, Paused, StepPassed, transition
from inferfleet.model.api.rollout import RolloutPolicy
from inferfleet.model.state.rollout import ClusterPhase, ClusterProgress, Rollout, RolloutState

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
steps = st.lists(st.tuples(st.sampled_from([10, 25, 50, 100]), st.booleans()), min_size=1, max_size=4)
policies = steps.map(
    lambda drawn: RolloutPolicy.model_validate({"steps": [{"weight": w, "approve": a} for w, a in sorted(drawn)]})
)


def passed(rollout, policy):
    return transition(rollout, StepPassed(policy, rollout.clusters_in(ClusterPhase.WAITING)[:1], set()))


def begun(policy):
    clusters = {name: ClusterProgress(region=name) for name in ("us", "eu")}
    return passed(Rollout(id="1", revision="r", clusters=clusters), policy)


@quick
@given(policies)
def test_every_wave_runs_every_step_and_then_bakes(policy):
    rollout = begun(policy)
    while rollout.active:
        rollout = passed(rollout, policy)
    wave = [(step.weight, step.approve) for step in policy.steps] + [(100, False)]
    assert [(step.weight, step.approval == "required") for step in rollout.steps] == wave * 2
    assert rollout.state is RolloutState.COMPLETED


@quick
@given(policies, st.lists(st.none() | policies, max_size=12))
def test_an_edit_keeps_the_steps_that_ran_and_is_never_an_approval(policy, moves):
    """A move is an edit or, for None, the passing of a step."""
    rollout = begun(policy)
    for edit in moves:
        before, policy = rollout.steps, edit or policy
        if edit:
            rollout = transition(rollout, ItemRead(edit, None))
            assert rollout.steps[:-1] == before[:-1]
            assert rollout.steps[-1].weight == before[-1].weight
            assert rollout.steps[-1].approval in ([before[-1].approval] if before[-1].approval else [None, "required"])
        else:
            rollout = passed(transition(rollout, Approved()), policy)
            weights = [step.weight for step in rollout.steps if step.wave == rollout.steps[-1].wave]
            assert weights == sorted(weights)


@quick
@given(policies, st.sampled_from([RolloutState.SUPERSEDED, RolloutState.COMPLETED]))
def test_a_rollout_that_has_ended_stays_as_it_is(policy, state):
    ended = transition(begun(policy), Ended(state))
    for event in (Approved(), Paused(), ItemRead(policy, None), StepPassed(policy, ["eu"], set())):
        assert transition(ended, event) == ended
