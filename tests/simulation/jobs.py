"""The Jobs that check answers: the Job controller, and what the programs in their pods would find.

A pod whose image is called garbled fails the built-in checks beside a stable that is not, and every check of an item.
"""

import json
from dataclasses import dataclass
from typing import NamedTuple

from tests.simulation.kubernetes import label, timestamp

CHECK = "inferfleet.io/check"


class Checked(NamedTuple):
    """A Job has ended, and found nothing against this pod."""

    region: str
    pod: object


@dataclass
class JobPod:
    job: dict
    started: float
    statuses: list | None = None
    """Those of its containers, once they have ended."""

    @property
    def containers(self):
        spec = self.job["spec"]["template"]["spec"]
        return [*spec.get("initContainers", []), *spec["containers"]]

    @property
    def failed(self):
        return any(status["state"]["terminated"]["exitCode"] for status in self.statuses or ())

    def json(self):
        template, job = self.job["spec"]["template"], self.job["metadata"]
        metadata = template["metadata"] | {"name": f"{job['name']}-0", "namespace": job["namespace"], "uid": job["uid"]}
        running = [{"name": self.containers[0]["name"], "state": {"running": {"startedAt": timestamp(self.started)}}}]
        phase = "Running" if self.statuses is None else "Failed" if self.failed else "Succeeded"
        status = {"phase": phase, "containerStatuses": self.statuses or running}
        return {"metadata": metadata, "spec": template["spec"], "status": status}


class Jobs:
    def __init__(self, cluster):
        self._cluster, self.pods, self.seconds = cluster, {}, 2
        self.obstacle = None
        """With "network" their pods cannot connect to ours, and with "admission" they cannot be created."""

    @property
    def due(self):
        return min((pod.started + self.seconds for pod in self.pods.values() if pod.statuses is None), default=None)

    def tick(self):
        """Gives each Job with the status that it should have."""
        now, kept = self._cluster.world.now, self._cluster.objects.items()
        jobs = [job for (kind, _), named in kept if kind == "Job" for job in named.values() if label(job, CHECK)]
        self.pods = {(uid := job["metadata"]["uid"]): self.pods.get(uid) or JobPod(job, now) for job in jobs}
        for job, pod in zip(jobs, self.pods.values(), strict=True):
            if pod.statuses is None and now >= pod.started + self.seconds:
                self._finish(pod)
            count, end = ("failed", "Failed") if pod.failed else ("succeeded", "Complete")
            yield job, {count: 1, "conditions": [{"type": end, "status": "True"}]} if pod.statuses else {"active": 1}

    def _finish(self, pod):
        pod.statuses = []
        for container in pod.containers:
            env = {variable["name"]: variable.get("value") for variable in container["env"]}
            if "INFERFLEET_CHECKS" in env:
                asked, code, message = self._program(json.loads(env["INFERFLEET_CHECKS"]))
            else:
                asked = [self._reach(env["INFERFLEET_CANDIDATE_URL"].split(":")[1].lstrip("/"))]
                code, message = (137 if asked[0] is None else int("garbled" in asked[0].image)), "scored"
            ended = {"exitCode": code, "message": message, "reason": "Error" if code else "Completed"}
            pod.statuses.append({"name": container["name"], "state": {"terminated": ended}})
            if code:
                return
        for one in asked:
            self._cluster.world.record(Checked(self._cluster.id, one))

    def _reach(self, address):
        return next((pod for pod in self._cluster.pods if pod.ip == address and pod.serves and not self.obstacle), None)

    def _program(self, plan):
        asked, stable = ([*map(self._reach, plan[arm][0])] if plan[arm] else [] for arm in ("candidate", "stable"))

        def result(pod):
            if pod is None or None in stable:
                return "b", "cannot connect"
            compared = stable and "garbled" not in stable[0].image and not {"all", "sense"} & set(plan["skip"])
            if "garbled" in pod.image and (compared or plan["requests"]):
                return "f", "check sense failed"
            return ("p", "passed") if stable or plan["requests"] else ("r", "nothing to compare it with")

        letters, messages = zip(*map(result, asked), strict=True)
        report = {"outcomes": "".join(letters), "messages": dict(enumerate(messages))}
        return asked, int(bool({"b", "f"} & set(letters))), json.dumps(report)
