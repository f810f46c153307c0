"""A revision's pods as replicas, and what is particular to the groups of a gang."""

from collections import defaultdict
from dataclasses import dataclass

from inferfleet.decide.cluster.live import condition, is_ready, is_terminating, labels_of, timestamp
from inferfleet.decide.cluster.objects.workloads import Workload
from inferfleet.decide.cluster.observation.diagnosis import has_crashed
from inferfleet.model.base import Json
from inferfleet.model.names import CAPACITY, GROUP_INDEX, SERVES
from inferfleet.model.state.assignment import Gang
from inferfleet.model.state.observation import CrashedGroup


def _unschedulable_since(pod: Json) -> float | None:
    scheduled = condition(pod.get("status", {}), "PodScheduled")
    if is_terminating(pod) or scheduled.get("reason") != "Unschedulable":
        return None
    since = scheduled.get("lastTransitionTime") or pod["metadata"]["creationTimestamp"]
    return timestamp(since)


@dataclass(frozen=True, eq=False)
class Replica:
    """A pod, or a gang's group of them."""

    pods: list[Json]
    size: int
    capacity: str
    index: int

    @property
    def staying(self) -> bool:
        return not any(map(is_terminating, self.pods))

    @property
    def ready(self) -> bool:
        return self.staying and sum(map(is_ready, self.pods)) >= self.size

    @property
    def placed(self) -> list[Json]:
        return [pod for pod in self.pods if pod["spec"].get("nodeName")]

    @property
    def waiting_since(self) -> float | None:
        """The time since which one of its pods has had no node."""
        return min(filter(None, map(_unschedulable_since, self.pods)), default=None)

    @property
    def leader(self) -> tuple[str, str] | None:
        """The name and UID of the pod that takes requests."""
        leaders = (pod["metadata"] for pod in self.pods if SERVES in labels_of(pod))
        return next(((leader["name"], leader["uid"]) for leader in leaders), None)

    def is_stuck(self, gang: Gang, now: float) -> bool:
        """Whether it has been partly placed for too long, so that it holds GPUs and serves nothing."""
        since = self.waiting_since
        if not self.placed or since is None or not self.staying:
            return False
        created = timestamp(min(pod["metadata"]["creationTimestamp"] for pod in self.placed))
        return now - max(since, created) >= gang.timeout_seconds


def replicas_of(pods: list[Json], size: int) -> list[Replica]:
    groups: dict[tuple[str, int, str], list[Json]] = defaultdict(list)
    for pod in pods:
        labels = labels_of(pod)
        alone = "" if GROUP_INDEX in labels else pod["metadata"]["uid"]
        groups[labels.get(CAPACITY, ""), int(labels.get(GROUP_INDEX, 0)), alone].append(pod)
    return [Replica(group, size, capacity, index) for (capacity, index, _), group in sorted(groups.items())]


def ready_groups(replicas: list[Replica], runs: list[Workload]) -> dict[str, list[int]]:
    return {run.capacity: [one.index for one in replicas if one.capacity == run.capacity and one.ready] for run in runs}


def vacancies(replicas: list[Replica], runs: list[Workload]) -> list[Replica]:
    """A workload's vacancies are its first unready groups, including those that have no pods just now."""
    found = []
    for run in (run for run in runs if run.vacancies):
        ready = ready_groups(replicas, [run])[run.capacity]
        indexes = [index for index in range(run.replicas) if index not in ready][: run.vacancies]
        found += [one for one in replicas if one.capacity == run.capacity and one.index in indexes]
    return found


def give_back(replicas: list[Replica], gang: Gang, now: float) -> tuple[dict[str, int], list[Replica]]:
    """Frees the GPUs of stuck groups. Returns the limit for each workload, and the groups to start again.

    A LeaderWorkerSet shrinks from its last group, so a stuck group before a whole one can only be started again.
    """
    limits, restart = {}, []
    for stuck in (one for one in replicas if one.is_stuck(gang, now)):
        whole = (one for one in replicas if one.capacity == stuck.capacity and one.staying and not one.waiting_since)
        if stuck.index >= (limit := max((one.index + 1 for one in whole), default=0)):
            limits[stuck.capacity] = limit
        else:
            restart.append(stuck)
    return limits, restart


def crashed_groups(replicas: list[Replica], before: list[CrashedGroup], max_restarts: int) -> list[CrashedGroup]:
    """A crash re-creates the whole group, which resets the kubelet's count, so new leaders are counted instead."""
    known = {(one.capacity, one.index): one for one in before}
    for group in replicas:
        key, leader = (group.capacity, group.index), group.leader
        if group.ready:
            known.pop(key, None)
        elif leader and key not in known and any(map(has_crashed, group.pods)):
            known[key] = CrashedGroup(capacity=group.capacity, index=group.index, leader=leader[1])
        elif leader and key in known and known[key].leader != leader[1] and known[key].recreations < max_restarts:
            known[key] = known[key].but(leader=leader[1], recreations=known[key].recreations + 1)
    return list(known.values())
