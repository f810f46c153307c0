"""Keeps a rollout's Step Functions execution waiting, and notices that it has ended or no longer answers."""

from inferfleet.adapters.aws.executions import Executions
from inferfleet.decide.control.signals import ExecutionEnded
from inferfleet.decide.control.snapshot import Snapshot

# A due step is taken within seconds, unless the stored task token is out of date, as in a restored table.
PATIENCE_SECONDS = 120


class Watchdog:
    def __init__(self, executions: Executions) -> None:
        self._executions = executions
        self._due: dict[str, tuple[int, float]] = {}
        """By endpoint: the version of its record at which a step was seen to be due, and since when."""

    def check(self, snapshot: Snapshot, *, step_due: bool) -> ExecutionEnded | None:
        record, now = snapshot.record, snapshot.now
        version, since = self._due.pop(record.name, (record.version, now))
        rollout, execution = record.releases.active, record.execution
        if rollout is None or execution is None:
            return None
        if step_due:
            self._due[record.name] = record.version, since if version == record.version else now
        # If a replacement has never called either, `step` itself is down, and a further one would not help.
        hopeless = rollout.attempt > 0 and rollout.token is None
        silent = step_due and not hopeless and version == record.version and now - since > PATIENCE_SECONDS
        status = self._executions.status(execution)
        if status == "RUNNING" and rollout.token:
            self._executions.keep_waiting(rollout.token)
        alive = status == "RUNNING" or (status is None and rollout.token is None)
        return None if alive and not silent else ExecutionEnded(execution, stopped_by_someone=status == "ABORTED")
