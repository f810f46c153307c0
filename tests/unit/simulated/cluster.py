"""A model of one cluster, driven by the product's own decisions on what to write and what to report."""

import copy
import itertools
from datetime import UTC, datetime

from inferfleet.decide.cluster.live import Live, generation_of
from inferfleet.decide.cluster.objects.changes import changes
from inferfleet.decide.cluster.objects.desired import desired_objects
from inferfleet.decide.cluster.observation.observe import Collected, observe
from inferfleet.model import kinds
from inferfleet.model.failure import Code, failure
from inferfleet.model.names import CAPACITY, REVISION
from inferfleet.model.state.analysis import Verdict
from inferfleet.model.state.observation import ApplyFailure, Heartbeat, Scaled


class Pod:
    def __init__(self, number, ref, template, now):
        self.number, self.owner, self.since = number, ref, now
        self.labels, self.image = template["metadata"]["labels"], template["spec"]["containers"][0]["image"]
        self.phase = "pending"

    def json(self, why_pending):
        metadata = {"uid": str(self.number), "labels": self.labels, "namespace": self.owner.namespace}
        status = {"conditions": [{"type": "Ready", "status": str(self.phase == "ready")}]}
        if self.phase == "pending":
            waiting = {
                "reason": "Unschedulable",
                "lastTransitionTime": datetime.fromtimestamp(self.since, UTC).isoformat(),
            }
            status["conditions"].append({"type": "PodScheduled", "status": "False", "message": why_pending} | waiting)
        if self.phase == "crashed":
            status["containerStatuses"] = [
                {"name": "server", "restartCount": 9, "lastState": {"terminated": {"exitCode": 1}}}
            ]
        if self.phase == "terminating":
            metadata["deletionTimestamp"] = "now"
        return {"metadata": metadata, "spec": {}, "status": status}


class Cluster:
    def __init__(self, world, region, gpus):
        self.world, self.region, self.gpus = world, region, gpus
        self.objects, self.pods, self.numbers = {}, [], itertools.count()
        self.broken, self.load_seconds, self.demand = {"repo/crash:1"}, 0, None
        self.gpus_by_capacity = {}
        self.up, self.loads, self.why_pending = True, [], "1 Insufficient nvidia.com/gpu"

    def reconcile(self):
        work = self.world.state.works.get(self.region)
        self.world.effect()
        if work is None or not self.up:
            return
        seen, desired = dict(self.objects), desired_objects(work, "test")
        due = changes(
            work.assignment, desired, seen, self.world.state.observations.get(self.region), [], {}, self.world.now
        )
        self.world.state.faults.pop(self.region, None)
        for ref in [*due.apply, *due.delete]:
            self.world.effect(same_queue=True)
            if ref in due.delete:
                del self.objects[ref]
            elif "repo/refused" in str(desired[ref]):
                refusal = failure(Code.REJECTED, "a webhook refuses it")
                self.world.state.faults[self.region] = ApplyFailure(
                    generation=work.assignment.generation, failure=refusal
                )
            else:
                self._write(ref, copy.deepcopy(desired[ref]))

    def _write(self, ref, wanted):
        live = self.objects.get(ref)
        wanted["metadata"]["generation"] = 1
        ours = {"f:metadata": {}, "f:spec": {}}
        wanted["metadata"]["managedFields"] = [{"manager": "inferfleet", "operation": "Apply", "fieldsV1": ours}]
        if live:
            assert generation_of(wanted) >= generation_of(live), "a stale writer won"
            if ref.kind is kinds.DEPLOYMENT:
                assert wanted["spec"]["template"] == live["spec"]["template"], "pods were restarted"
            wanted["metadata"]["generation"] = live["metadata"]["generation"] + (wanted.get("spec") != live.get("spec"))
            wanted["status"] = live.get("status", {})
        self.objects[ref] = wanted

    def tick(self, chance=1.0):
        """The controllers, the scheduler, the kubelets and the gateway each move on, perhaps."""
        happens = lambda: self.world.random.random() < chance  # noqa: E731
        self.pods = [pod for pod in self.pods if pod.phase != "terminating" or not happens()]
        for pod in self.pods:
            if pod.phase == "loading" and self.world.now - pod.since >= self.load_seconds and happens():
                pod.phase = "crashed" if pod.image in self.broken else "ready"
        deployments = {ref: live for ref, live in self.objects.items() if ref.kind is kinds.DEPLOYMENT}
        for ref in {pod.owner for pod in self.pods} | deployments.keys():
            self._scale(ref, deployments.get(ref))
        for pod in self.pods:
            if pod.phase == "pending" and self._has_room(pod.labels.get(CAPACITY)):
                pod.phase, pod.since = "loading", self.world.now
                self.loads.append(pod.image)
        for ref, live in self.objects.items():
            if ref.kind is kinds.DEPLOYMENT:
                live["status"] = {"readyReplicas": sum(p.owner == ref and p.phase == "ready" for p in self.pods)}
            elif ref.kind is kinds.ROUTE and happens():
                accepted = {"type": "Accepted", "status": "True", "observedGeneration": live["metadata"]["generation"]}
                live["status"] = {"parents": [{"parentRef": live["spec"]["parentRefs"][0], "conditions": [accepted]}]}

    def _has_room(self, capacity):
        alike = sum(pod.phase != "pending" and pod.labels.get(CAPACITY) == capacity for pod in self.pods)
        return self.on_nodes() < self.gpus and alike < self.gpus_by_capacity.get(capacity, self.gpus)

    def _scale(self, ref, live):
        order = ["ready", "loading", "crashed", "pending"]
        own = sorted((p for p in self.pods if p.owner == ref and p.phase in order), key=lambda p: order.index(p.phase))
        replicas = live["spec"]["replicas"] if live else 0
        for pod in own[replicas:]:
            if pod.phase == "pending":
                self.pods.remove(pod)
            pod.phase = "terminating"
        self.pods += [
            Pod(next(self.numbers), ref, live["spec"]["template"], self.world.now) for _ in range(replicas - len(own))
        ]

    def survey(self):
        world, state = self.world, self.world.state
        if not self.up:
            return
        work = state.works.get(self.region)
        state.heartbeats[self.region] = Heartbeat(at=world.now)
        if work is None:
            state.observations.pop(self.region, None)
            return
        live, verdict = Live(self.objects, [pod.json(self.why_pending) for pod in self.pods]), None
        if run := work.analysis_run:
            bad = "bad" in work.renderings[run.canary].template["spec"]["containers"][0]["image"]
            verdict = Verdict(run=run.id, outcome="failing" if bad else "passing", message="", held=run.stage)
        loaded = self.demand is not None and work.autoscale
        scaled = Scaled(epoch=work.autoscale.epoch, count=self.demand, reason="load", moving=False) if loaded else None
        state.observations[self.region] = observe(
            work,
            live,
            Collected(verdict=verdict, scaled=scaled),
            state.observations.get(self.region),
            world.settings,
            world.now,
        )

    def on_nodes(self):
        return sum(pod.phase != "pending" for pod in self.pods)

    def ready(self):
        return sorted(pod.image for pod in self.pods if pod.phase == "ready")

    def traffic(self):
        """For each backend of each route: its share, and its ready pods."""
        for ref, live in self.objects.items():
            backends = live["spec"]["rules"][0]["backendRefs"] if ref.kind is kinds.ROUTE else []
            for backend in backends:
                pods = [p for p in self.pods if p.phase == "ready" and backend["name"].endswith(p.labels[REVISION])]
                yield backend["weight"] / sum(one["weight"] for one in backends), pods
