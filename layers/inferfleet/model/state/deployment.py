"""The assign phase's part of an endpoint's record: what each cluster has been told."""

from typing import Literal

from inferfleet.model.state.analysis import AnalysisRun
from inferfleet.model.state.assignment import Assignment, Autoscale
from inferfleet.model.state.base import Stored
from inferfleet.model.state.checks import CheckRun

Change = Literal["create", "update", "up", "down", "auto_up", "auto_down"]


class SurgeShortage(Stored):
    """There is no room for a rollout's spare replica, so one old replica makes room."""

    fits: int
    """The replicas of the new revision that fit then."""
    replicas: int
    """The count at which the shortage was found. A lower one leaves a GPU spare."""


class RoomLimit(Stored):
    """Fewer replicas fit than are wanted, and one rollout keeps to those that do."""

    rollout: str
    replicas: int


class ClusterDeployment(Stored):
    """The endpoint in one cluster."""

    region: str
    since: float
    assignment: Assignment
    check_run: CheckRun | None = None
    analysis_run: AnalysisRun | None = None
    autoscale: Autoscale | None = None
    probe: bool = False
    """It exists only to ask the cluster whether it has objects that the record does not know."""
    unsent: bool = False
    """The cluster has not been sent this, because its stack was too old to read it."""
    namespace: str = ""
    """The namespace of the promoted revision."""
    first_generation: int = 0
    """Observations from before this belong to an earlier life of the endpoint."""
    confirmed: int = 0
    """The last generation that was seen applied."""
    change: Change | None = None
    """What was asked for and has not been seen complete."""
    scaled_to_zero: bool = False
    """It has had no replicas since the user stopped it, so it need not start anything before its wave."""
    shortage: SurgeShortage | None = None
    room: RoomLimit | None = None
