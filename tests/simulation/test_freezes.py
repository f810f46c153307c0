"""Stories of a time in which no new rollout begins."""

from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from inferfleet.model.api.schedule import Freeze
from tests.simulation.stories import BAD, NEW, OLD, change, command, item, serving, start, waiting_at
from tests.simulation.world import EU, US, World

DAY = 86400


def frozen(seconds=DAY, **how):
    world, llm = serving(**how)
    world.freeze(seconds)
    llm.set(image=NEW)
    world.run(300)
    return world, llm


def test_a_new_revision_waits_and_goes_out_by_itself_when_the_freeze_ends():
    world, llm = frozen(900)
    assert (llm.phase, llm.loads(US)) == ("paused", [OLD])
    assert "a freeze (the sale) holds new rollouts until 2027-01-15" in llm.rollout["message"]
    world.run(700)
    world.settle()
    assert (llm.phase, llm.ready(US)) == ("completed", [NEW])


def test_scaling_and_a_new_region_go_on_with_the_old_revision():
    world, llm = frozen()
    llm.edit(target_regions=[US, EU])
    llm.set(replicas=2)
    world.run(300)
    assert (llm.phase, llm.ready(US), llm.ready(EU)) == ("paused", [OLD] * 2, [OLD] * 2)


def test_resume_goes_on_despite_it_and_skips_no_approval():
    _, llm = frozen(rollout=waiting_at(50))
    command(llm, "resume")
    assert (llm.phase, llm.share(US, NEW)) == ("awaiting_approval", 50)


@pytest.mark.parametrize(("image", "serves"), [(NEW, NEW), (BAD, OLD)])
def test_a_rollout_that_has_begun_ends_as_usual(image, serves):
    world, llm = serving((US, EU))
    llm.set(image=image)
    world.run(60, until=lambda: image in llm.loads(US))
    world.freeze(DAY)
    world.settle()
    assert (llm.ready(US), llm.ready(EU)) == ([serves], [serves])


@pytest.mark.parametrize("by_command", [True, False])
def test_a_rollback_is_never_held(by_command):
    world, llm = serving()
    change(llm, image=NEW)
    world.freeze(DAY)
    command(llm, "rollback") if by_command else change(llm, image=OLD)
    assert llm.ready(US) == [OLD]


def test_what_was_stopped_starts():
    world, llm = serving()
    world.freeze(DAY)
    for state in ("stopped", "running"):
        llm.edit(desired_state=state)
        world.settle()
    assert (llm.state, llm.ready(US)) == ("HEALTHY", [OLD])


def test_an_evacuation_is_never_held():
    world = World(sibling=True)
    llm = start(world, item())
    world.freeze(DAY)
    llm.set(image=NEW)
    [first] = llm.ready_by_region()
    world.order_cluster(first, "evacuate")
    world.run(600)
    [second] = llm.ready_by_region()
    assert (second != first, llm.ready(second), llm.phase) == (True, [OLD], "paused")


WEEKEND = {"start": "0 16 * * fri", "end": "0 8 * * mon", "timezone": "America/New_York"}


@pytest.mark.parametrize(
    ("freeze", "at", "until"),
    [
        (WEEKEND, "2027-03-12T20:59", None),
        (WEEKEND, "2027-03-12T21:00", "2027-03-15T08:00:00-04:00"),
        (WEEKEND, "2027-03-15T12:00", None),
        ({"start": "2027-12-20", "end": "2028-01-02"}, "2027-12-19T23:59", None),
        ({"start": "2027-12-20", "end": "2028-01-02"}, "2027-12-20T00:00", "2028-01-02T00:00:00+00:00"),
        ({"start": "2027-12-20 18:00", "end": "2028-01-02"}, "2028-01-02T00:00", None),
    ],
)
def test_when_a_freeze_is_in_force(freeze, at, until):
    end = Freeze.model_validate(freeze).until(datetime.fromisoformat(at).replace(tzinfo=UTC).timestamp())
    assert (end and end.isoformat()) == until


@pytest.mark.parametrize(
    ("start", "end", "says"),
    [
        ("2027-12-20", "2027-12-19", "end must come after start"),
        ("2027-12-20", "0 8 * * mon", "both be times"),
        ("20.12.2027", "2028-01-02", "must be a time such as"),
    ],
)
def test_a_freeze_that_makes_no_sense_is_refused(start, end, says):
    with pytest.raises(ValidationError, match=says):
        Freeze.model_validate({"start": start, "end": end})
