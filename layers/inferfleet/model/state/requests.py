"""Questions that an operator puts to a cluster, through its queue, and their answers."""

from typing import Literal

from pydantic import BaseModel

from inferfleet.model.api.doctor import Check, ClusterFunction
from inferfleet.model.api.preview import DryRun
from inferfleet.model.base import Json
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.base import Stored

LIFETIME_SECONDS = 3600
# These stand in a cluster's queue and mailbox in place of an endpoint's name.
SWEEP = "*"
REQUEST_PREFIX, CACHE_JOB_PREFIX = "?", "!"


class SurveyEvent(BaseModel):
    """What `survey` is invoked with. With neither field, it only reads its mailbox."""

    sweep: bool = False
    request: str | None = None
    """The id of a `ClusterRequest` to answer."""


class ClusterRequest(Stored):
    work: Work | None = None
    """The work to apply as a dry run."""
    answer: DryRun | None = None
    doctor: ClusterFunction | None = None
    """The function that is to run the checks of `doctor`, if this is no dry run."""
    checks: list[Check] | None = None


class CacheJob(Stored):
    """A Job on a shared cache of weights. Each message for it starts the Job, or looks for its report."""

    namespace: str
    verb: Literal["list", "verify", "prune"]
    arguments: list[str]
    report: Json | None = None
