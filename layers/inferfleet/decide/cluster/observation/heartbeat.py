"""What a sweep reports of the cluster as a whole."""

from collections.abc import Callable, Collection, Mapping

from inferfleet.decide.cluster.live import Live, was_written_by_us
from inferfleet.decide.cluster.traffic.paths import custom_path
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.observation import MOST_ORPHANS, Heartbeat, Observation


def heartbeat_of(
    works: Mapping[str, Work],
    observations: Mapping[str, Observation],
    unassigned: Collection[str],
    live: Callable[[str], Live],
    now: float,
) -> Heartbeat:
    """`unassigned` are the endpoints that have objects with our labels here, and no assignment."""
    orphans = sorted(name for name in unassigned if any(map(was_written_by_us, live(name).objects.values())))
    unaccounted = [*orphans, *(name for name, observation in observations.items() if observation.found)]
    paths = {name: custom_path(name, live(name).objects) for name in unaccounted}
    return Heartbeat(
        at=now,
        tried_at=now,
        gpus=sum(work.assignment.gpus for work in works.values() if not work.placed),
        cached=sorted({identity for observation in observations.values() for identity in observation.cached}),
        orphans=orphans[:MOST_ORPHANS],
        paths={name: path for name, path in paths.items() if path},
    )
