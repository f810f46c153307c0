"""Questions that an operator puts to a cluster, through its queue, and their answers."""

from typing import Literal

from pydantic import BaseModel

from inferfleet.checks.plan import Outcome, Result
from inferfleet.model.api.doctor import Check, ClusterFunction
from inferfleet.model.api.preview import DryRun
from inferfleet.model.base import Json
from inferfleet.model.failure import Failure
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.base import Stored
from inferfleet.model.state.checks import CheckPolicy

LIFETIME_SECONDS = 3600
# These stand in a cluster's queue and mailbox in place of an endpoint's name.
SWEEP = "*"
REQUEST_PREFIX, CACHE_JOB_PREFIX, CHECK_PREFIX = "?", "!", "#"
# Alone, this stands for all of the router. It may be followed by the name of one shared record.
ROUTER_PREFIX = "@"
_WORST_FIRST = ("running", "failed", "blocked", "passed", "reported", "skipped")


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


class PodCheck(Stored):
    pod: str
    revision: str
    ip: str | None
    outcome: Outcome = "running"
    message: str = ""

    def concluded(self, results: list[Result]) -> "PodCheck":
        """With the worst of its Jobs' results."""
        results = sorted(results, key=lambda one: _WORST_FIRST.index(one.outcome)) or [
            Result("skipped", "nothing was run")
        ]
        return self.but(outcome=results[0].outcome, message=results[0].message)


class CheckRequest(Stored):
    """`inferfleet check`. Each message for it starts the Jobs, or looks for their results."""

    endpoint: str
    policy: CheckPolicy
    pods: list[PodCheck] | None = None
    failure: Failure | None = None

    @property
    def answered(self) -> bool:
        return self.failure is not None or (
            self.pods is not None and all(pod.outcome != "running" for pod in self.pods)
        )
