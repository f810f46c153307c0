"""What a cluster is asked to check, and how far it has come."""

from inferfleet.checks.plan import Outcome
from inferfleet.model.api.checks import BuiltinChecks, Check
from inferfleet.model.api.rollout import RolloutPolicy
from inferfleet.model.state.base import Stored


class CheckPolicy(Stored):
    builtin: BuiltinChecks = BuiltinChecks()
    own: list[Check] = []

    @classmethod
    def of(cls, rollout: RolloutPolicy) -> "CheckPolicy":
        return cls(builtin=rollout.builtin_checks, own=rollout.checks)


class CheckRun(Stored):
    id: str
    """It changes with the policy, so that an edit runs the checks again."""
    candidate: str
    stable: str | None
    policy: CheckPolicy = CheckPolicy()

    @property
    def only_reports(self) -> bool:
        """Nothing in it can fail the candidate."""
        return self.stable is None and not self.policy.own


class PodAddress(Stored):
    name: str
    uid: str
    ip: str


class CheckProgress(Stored):
    """One attempt at a run is one Job. While the next attempt runs, the last one's `blocked` stands."""

    run: str
    outcome: Outcome = "running"
    message: str = ""
    attempt: int = 0
    candidate: PodAddress | None = None
    stable: PodAddress | None = None
    job_due: bool = False
    """`reconcile` has yet to create this attempt's Job."""
    retry_at: float | None = None
    """This attempt has ended with no verdict, and the next may begin then."""

    @property
    def concluded(self) -> bool:
        return self.outcome not in ("running", "blocked")
