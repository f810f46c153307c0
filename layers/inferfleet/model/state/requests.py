"""Questions that an operator puts to a cluster, through its queue, and their answers."""

from typing import Literal

from inferfleet.model.api.doctor import Check, ClusterFunction
from inferfleet.model.api.preview import DryRun
from inferfleet.model.base import Json
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.base import Stored

LIFETIME_SECONDS = 3600
# In a cluster's queue and mailbox, in place of an endpoint's name.
SWEEP = "*"
REQUEST_PREFIX, CACHE_JOB_PREFIX = "?", "!"


class ClusterRequest(Stored):
    work: Work | None = None
    """To be applied as a dry run."""
    answer: DryRun | None = None
    examine: ClusterFunction | None = None
    """Or the function that is to check itself."""
    checks: list[Check] | None = None


class CacheJob(Stored):
    """A Job on a shared cache of weights. Each time that it is asked after, its report is looked for."""

    namespace: str
    verb: Literal["list", "verify", "prune"]
    arguments: list[str]
    report: Json | None = None
