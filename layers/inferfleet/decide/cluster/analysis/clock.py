"""How long the current stage has been watched."""

from typing import Literal, NamedTuple

from inferfleet.model.state.analysis import AnalysisRun

# `undecided` time counts once the data turns out good, and never if it turns out missing.
Sight = Literal["good", "undecided", "blind"]


class Clock(NamedTuple):
    stage: int | None = None
    running: bool = False
    """The clock was running at the last look, so the time since then may count."""
    watched: float = 0.0
    undecided: float = 0.0
    held: int | None = None


def tick(clock: Clock, run: AnalysisRun, sight: Sight, seconds: float) -> Clock:
    if run.stage is None:
        return clock._replace(running=False, undecided=0.0)
    if run.stage != clock.stage:
        return Clock(run.stage, running=sight != "blind")
    if sight == "blind" or not clock.running:
        return clock._replace(running=sight != "blind", undecided=0.0)
    if sight == "undecided":
        return clock._replace(undecided=clock.undecided + seconds)
    watched = clock.watched + clock.undecided + seconds
    return Clock(run.stage, True, watched, held=run.stage if watched >= run.hold_seconds else None)
