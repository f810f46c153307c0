"""Brings records of format 1 to format 2 as they are read. Each is stored as format 2 when it next changes."""

from collections.abc import Callable

from inferfleet.model.base import Json
from inferfleet.model.state.migrations import cluster, control

# By the name of the record's class. The others have not changed.
FROM_FORMAT_1: dict[str, Callable[[Json], Json]] = {
    "Endpoint": control.endpoint,
    "GpuReservations": control.gpu_reservations,
    "Work": cluster.work,
    "Observation": cluster.observation,
    "Evidence": cluster.with_verdict,
    "ClusterRequest": cluster.request,
}
