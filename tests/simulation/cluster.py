"""A model of one Kubernetes cluster: its API server, controllers, scheduler, kubelets and gateway.

An image's name decides what it does. One with "crash" exits as it starts, one with "refused" is turned away by an
admission webhook, one with "garbled" fails its checks, and one with "bad" passes them and fails its canary analysis.
"""

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.simulation.balancer import Balancer
from tests.simulation.jobs import CHECK, Jobs
from tests.simulation.kubernetes import (
    GPU,
    INSTALLATION,
    INSTANCE,
    LWS,
    REVISION,
    Node,
    Pod,
    field_of,
    label,
    matches,
    parse_selector,
    terms_of,
    timestamp,
)
from tests.simulation.routers import NAMESPACE as ROUTERS
from tests.simulation.routers import Routers, RouterWrite

WORKLOADS = ("Deployment", "LeaderWorkerSet")
CLOSED = "/.withheld"
REQUESTS_PER_REPLICA = 16
EVICTION_RETRY_SECONDS = 20
_KEPT_LONGEST = {"ready": 0, "loading": 1, "sick": 1, "crashed": 2, "pending": 3}
_OWNED = [{"manager": "inferfleet", "operation": "Apply", "fieldsV1": {"f:metadata": {}, "f:spec": {}}}]


class HttpError(Exception):
    """Its arguments are the status and the API server's message."""


class Removal(NamedTuple):
    """Someone else deleted an object of this endpoint."""

    endpoint: str
    region: str


class Write(NamedTuple):
    """A write through the API. `before` is None for a creation, and `after` for a deletion."""

    region: str
    kind: str
    before: dict | None
    after: dict | None


class Loss(NamedTuple):
    """A replica stopped serving. The cause is "scaled down", "deleted", "evicted" or "fault"."""

    region: str
    leader: Pod
    cause: str


def templates_of(workload):
    group = workload["spec"].get("leaderWorkerTemplate")
    if group is None:
        return [workload["spec"]["template"]]
    return [group["leaderTemplate"], *[group["workerTemplate"]] * (group["size"] - 1)]


def path_of(route):
    return route["spec"]["rules"][0]["matches"][0]["path"]["value"]


def image_of(workload):
    return templates_of(workload)[0]["spec"]["containers"][0]["image"]


class Cluster:
    def __init__(self, world, id, *, alb):
        self.world, self.id, self.alb, self.balancer = world, id, alb, Balancer(self)
        self.up, self.price, self.load_seconds, self.stop_seconds = True, 1.0, 10, 5
        self.down_at = 0
        self.nodes, self.pods, self.objects, self.jobs = [], [], defaultdict(dict), Jobs(self)
        self.routers, self.broken = Routers(self), set()
        """More images that crash here."""
        self.demand = {}
        """By endpoint, how many replicas its requests would keep busy. Without an entry, scrapes fail."""
        self.host_port = False
        """Whether each pod holds a port of its node, so that two of one endpoint cannot share a node."""
        self.loads = []
        """The endpoint and image of every replica that began to load."""
        self.calls, self.changed = Counter(), set()
        self._numbers, self._evict_at = itertools.count(1), None

    # What a test sees.

    def owned(self, endpoint, *kinds):
        return [
            live
            for (kind, _), named in self.objects.items()
            if kind in kinds or not kinds
            for live in named.values()
            if label(live, INSTANCE) == endpoint and label(live, INSTALLATION) == "test"
        ]

    def pods_of(self, endpoint):
        return [pod for pod in self.pods if pod.endpoint == endpoint]

    def serving(self, endpoint):
        return [pod for pod in self.pods if pod.endpoint == endpoint and pod.serves]

    def replicas(self, endpoint):
        """The replicas that its workloads ask for, by revision."""
        wanted = Counter()
        for workload in self.owned(endpoint, *WORKLOADS):
            wanted[label(workload, REVISION)] += workload["spec"]["replicas"]
        return wanted

    def shares(self, endpoint):
        """Each revision's percentage of traffic. While an endpoint has two routes, the higher one counts."""
        shares = {}
        for route in map(self.balancer.in_force, self.owned(endpoint, "HTTPRoute")):
            whole = 0 if path_of(route).endswith(CLOSED) else 100
            backends = route["spec"]["rules"][0]["backendRefs"]
            total = sum(backend["weight"] for backend in backends) or 1
            for backend in backends:
                revision = backend["name"].rpartition("--")[2]
                shares[revision] = max(shares.get(revision, 0), whole * backend["weight"] / total)
        # The gateway prefers an endpoint's own route to the router's. With no gateway, callers have the Service.
        direct = shares or any(REVISION not in one["spec"]["selector"] for one in self.owned(endpoint, "Service"))
        return shares if direct else self.routers.shares(endpoint)

    def reached(self, endpoint):
        """The ready replicas that a caller's request may reach, by the endpoint's path or its Service."""
        routed = {revision for revision, share in self.shares(endpoint).items() if share}
        fronts = [one for one in self.owned(endpoint, "Service") if one["metadata"]["name"] == endpoint]
        return [
            pod
            for pod in self.serving(endpoint)
            if pod.revision in routed
            or any(
                one["metadata"]["namespace"] == pod.namespace and one["spec"]["selector"].items() <= pod.labels.items()
                for one in fronts
            )
        ]

    # What a test does.

    def add_nodes(self, count, capacity_type="on-demand", gpus=1):
        self.nodes += [Node(f"node-{next(self._numbers)}", gpus, capacity_type) for _ in range(count)]
        self._wake()

    def remove_nodes(self, nodes):
        """The nodes vanish with their pods, as when spot capacity is reclaimed."""
        self.nodes = [node for node in self.nodes if node not in nodes]
        for pod in [pod for pod in self.pods if pod.node in nodes]:
            self.kill(pod)

    def kill(self, pod):
        self._stop(pod, "fault")
        self._wake()

    def remove(self, kind, live):
        """Someone else deletes an object."""
        self.objects[kind, live["metadata"]["namespace"]].pop(live["metadata"]["name"], None)
        self.changed.add(label(live, INSTANCE))
        self._wake()

    def sicken(self, pod):
        """The pod fails its readiness probe until it is healed or replaced."""
        self._harm(pod, "sick", None)

    def crash(self, pod):
        """The pod's container exits, now and after every restart."""
        pod.crashing = True
        self._harm(pod, "crashed", 1)

    def cordon(self, node):
        node.cordoned_at = node.cordoned_at or self.world.now
        self.changed |= {pod.endpoint for pod in self.pods if pod.node is node}

    def drain(self, node):
        """Like `kubectl drain` or Karpenter, this cordons the node and asks for evictions until it is empty."""
        self.cordon(node)
        node.draining, self._evict_at = True, self.world.now
        self._wake()

    def heal(self):
        self.up, self.broken, self.jobs.obstacle = True, set(), None
        self.routers.heal()
        for route in self.balancer.catch_up():
            self._record(route["metadata"]["namespace"], "HTTPRoute", route, route)
            self.changed.add(label(route, INSTANCE))
        for node in self.nodes:
            node.cordoned_at, node.draining = None, False
        for pod in self.pods:
            if pod.phase == "sick" or (pod.crashing and pod.phase == "crashed"):
                self._enter(pod, "loading", 1)
            pod.crashing = False
        self._wake()

    def evict(self, pod):
        """The eviction API. It says whether the pod's disruption budget let it go."""
        budgets = [
            budget["spec"]
            for budget in self.objects["PodDisruptionBudget", pod.namespace].values()
            if matches(terms_of(budget["spec"]["selector"]), pod.labels)
        ]
        exempt = pod.phase in ("pending", "terminating") or not budgets
        if allowed := exempt or (len(budgets) == 1 and self._budget_allows(budgets[0], pod)):
            self._stop(pod, "evicted")
            self._wake()
        return allowed

    def _budget_allows(self, budget, pod):
        terms = terms_of(budget["selector"])
        covered = [one for one in self.pods if one.namespace == pod.namespace and matches(terms, one.labels)]
        healthy, needed = sum(one.phase == "ready" for one in covered), budget.get("minAvailable")
        if needed is None:
            owners = filter(None, (self.get(*key) for key in {one.workload for one in covered}))
            expected = sum(
                owner["spec"]["replicas"] * sum(matches(terms, t["metadata"]["labels"]) for t in templates_of(owner))
                for owner in owners
            )
            needed = max(expected - budget["maxUnavailable"], 0)
        if pod.phase != "ready" and (
            budget.get("unhealthyPodEvictionPolicy") == "AlwaysAllow" or healthy >= needed > 0
        ):
            return True
        return healthy > needed

    # The API server. Objects are replaced and never changed in place, so readers need no copies.

    def list(self, kind, namespace, labels="", fields=""):
        if kind == "Node":
            found = [node.json() for node in self.nodes]
        elif (kind, namespace) == ("Pod", ROUTERS):
            found = self.routers.pods()
        elif kind in ("Pod", "PodMetrics"):
            found = [pod.json() for pod in self.pods if namespace in ("", pod.namespace)]
            found += [pod.json() for pod in self.jobs.pods.values() if CHECK in labels]
        else:
            found = self.objects[kind, namespace].values()
        if found and labels:
            terms = parse_selector(labels)
            found = [live for live in found if matches(terms, live["metadata"].get("labels", {}))]
        for term in parse_selector(fields) if fields else ():
            found = [live for live in found if matches([term], {term[0]: field_of(live, term[0])})]
        if kind == "PodMetrics":
            usage = [{"name": "server", "usage": {"cpu": "10m", "memory": "2250Mi"}}]
            return [{"metadata": live["metadata"], "containers": usage} for live in found]
        return [*found]

    def get(self, kind, namespace, name):
        if kind in ("Node", "Pod"):
            return next((live for live in self.list(kind, namespace) if live["metadata"]["name"] == name), None)
        return self.objects[kind, namespace].get(name)

    def apply(self, kind, namespace, name, wanted, seen):
        before = self.get(kind, namespace, name)
        if before and not seen:
            raise HttpError(409, "the object exists")
        if seen and (before is None or before["metadata"]["resourceVersion"] != seen["metadata"]["resourceVersion"]):
            raise HttpError(409, "the object has been modified")
        if kind in WORKLOADS and "refused" in image_of(wanted):
            raise HttpError(400, 'admission webhook "images.example.com" denied the request')
        if kind == "Job" and label(wanted, CHECK) and self.jobs.obstacle == "admission":
            raise HttpError(400, 'admission webhook "jobs.example.com" denied the request')
        metadata = before["metadata"] if before else {"uid": f"uid-{next(self._numbers)}", "generation": 0}
        generation = metadata["generation"] + (not before or before.get("spec") != wanted.get("spec"))
        ours = {"uid": metadata["uid"], "generation": generation, "managedFields": _OWNED}
        ours["creationTimestamp"] = metadata.get("creationTimestamp") or timestamp(self.world.now)
        after = wanted | {"metadata": wanted["metadata"] | ours, "status": before["status"] if before else {}}
        self._record(namespace, kind, before, stored := self._store(kind, after))
        self._wake()
        return stored

    def delete(self, kind, namespace, name, seen):
        before = self.get(kind, namespace, name)
        if before is None:
            return
        if any(
            seen["metadata"].get(key, one) != one
            for key in ("uid", "resourceVersion")
            if (one := before["metadata"].get(key))
        ):
            raise HttpError(409, "the precondition failed")
        if kind == "Pod":
            self._stop(next(pod for pod in self.pods if pod.uid == before["metadata"]["uid"]), "deleted")
        else:
            del self.objects[kind, namespace][name]
            self.changed.add(label(before, INSTANCE))
        self._record(namespace, kind, before, None)
        self._wake()

    def _record(self, namespace, *write):
        self.world.record((RouterWrite if namespace == ROUTERS else Write)(self.id, *write))

    def scrape(self, namespace, name):
        if namespace == ROUTERS:
            return self.routers.status(name)
        pod = next((pod for pod in self.pods if (pod.namespace, pod.name) == (namespace, name)), None)
        if pod is None or not pod.serves or self.demand.get(pod.endpoint) is None:
            raise HttpError(503, "no answer from the pod")
        running = REQUESTS_PER_REPLICA * self.demand[pod.endpoint] / len(self.serving(pod.endpoint))
        return f"vllm:num_requests_running {running}\nvllm:num_requests_waiting 0\n"

    def _store(self, kind, live):
        live = live | {"metadata": live["metadata"] | {"resourceVersion": str(next(self._numbers))}}
        self.objects[kind, live["metadata"]["namespace"]][live["metadata"]["name"]] = live
        self.changed.add(label(live, INSTANCE))
        return live

    # The controllers.

    def _wake(self):
        self.world.enqueue("tick", self.id)

    @property
    def due(self):
        """When something next happens by itself."""
        return min(filter(None, [self._evict_at, self.jobs.due, *(pod.due for pod in self.pods)]), default=None)

    def tick(self):
        """Every controller acts on what is there now."""
        self._run_kubelets()
        self._run_drains()
        workloads = {
            (kind, namespace, name): live
            for (kind, namespace), named in self.objects.items()
            if kind in WORKLOADS and namespace != ROUTERS
            for name, live in named.items()
        }
        for pod in [pod for pod in self.pods if pod.workload not in workloads]:
            self._stop(pod, "scaled down")
        for key, workload in workloads.items():
            (self._scale_deployment if key[0] == "Deployment" else self._scale_groups)(key, workload)
        self._schedule()
        for key, workload in workloads.items():
            ready = sum(pod.workload == key and pod.serves for pod in self.pods)
            self._set_status(key[0], workload, {"readyReplicas": ready} if ready else {})
        for job, status in self.jobs.tick():
            self._set_status("Job", job, status)
        self._run_gateway()

    def _set_status(self, kind, live, status):
        if live["status"] != status:
            self._store(kind, live | {"status": status})

    def _enter(self, pod, phase, seconds=None):
        pod.phase, pod.due, pod.cached = phase, None if seconds is None else self.world.now + seconds, None
        self.changed.add(pod.endpoint)
        self.world.activity += 1

    def _note_loss(self, pod, cause):
        if pod.group[0].serves:
            self.world.record(Loss(self.id, pod.group[0], cause))

    def _harm(self, pod, phase, seconds):
        self._note_loss(pod, "fault")
        self._enter(pod, phase, seconds)
        self._wake()

    def _stop(self, pod, cause):
        """A gang's pods go together."""
        self._note_loss(pod, cause)
        for one in pod.group:
            if one.phase != "terminating":
                self._enter(one, "terminating", self.stop_seconds)
                if one.node is None:
                    self.pods.remove(one)

    def _run_kubelets(self):
        for pod in [*self.pods]:
            if pod.due is None or pod.due > self.world.now or pod not in self.pods:
                continue
            if pod.phase == "terminating":
                self._enter(pod, "terminating")
                self.pods.remove(pod)
            elif pod.phase == "loading":
                crashes = pod.crashing or "crash" in pod.image or pod.image in self.broken
                self._enter(pod, *(("crashed", 20) if crashes else ("ready",)))
            elif pod.index is not None:
                self._stop(pod, "fault")
            else:
                # Restarts stop being modelled at five, so that a crash loop lets the world come to rest.
                pod.restarts += 1
                self._enter(pod, "crashed", 20 if pod.restarts < 5 else None)

    def _run_drains(self):
        if self._evict_at is not None and self._evict_at <= self.world.now:
            refused = [pod for pod in [*self.pods] if pod.node and pod.node.draining and not self.evict(pod)]
            self._evict_at = self.world.now + EVICTION_RETRY_SECONDS if refused else None

    def _create(self, key, workload, index=None):
        group, number = [], next(self._numbers)
        for rank, template in enumerate(templates_of(workload)):
            name, labels = f"{key[2]}-{number}", template["metadata"]["labels"]
            if index is not None:
                name = f"{key[2]}-{index}" + (f"-{rank}" if rank else "")
                labels = labels | {f"{LWS}/name": key[2], f"{LWS}/group-index": str(index)}
                labels |= {f"{LWS}/worker-index": str(rank), f"{LWS}/group-key": f"{key[2]}-{index}"}
            group.append(Pod(name, f"uid-{number}-{rank}", key, labels, template["spec"], self.world.now, index, group))
            self._enter(group[-1], "pending")
        self.pods += group

    def _scale_deployment(self, key, workload):
        own = [pod for pod in self.pods if pod.workload == key and pod.phase != "terminating"]
        wanted = workload["spec"]["replicas"]
        if len(own) > wanted:
            for pod in sorted(own, key=lambda pod: _KEPT_LONGEST[pod.phase])[wanted:]:
                self._stop(pod, "scaled down")
        for _ in range(wanted - len(own)):
            self._create(key, workload)

    def _scale_groups(self, key, workload):
        """Groups go from the highest index, whatever their health. An index is reused once its pods are gone."""
        own, wanted = [pod for pod in self.pods if pod.workload == key], workload["spec"]["replicas"]
        for pod in own:
            if pod.index >= wanted:
                self._stop(pod, "scaled down")
        for index in sorted(set(range(wanted)) - {pod.index for pod in own}):
            self._create(key, workload, index)

    def _schedule(self):
        """The oldest pending pod chooses first. It prefers on-demand, and then the emptiest node."""
        pending = [pod for pod in self.pods if pod.phase == "pending"]
        if not pending:
            return
        free = {node: node.gpus for node in self.nodes}
        for pod in self.pods:
            if pod.node in free:
                free[pod.node] -= pod.gpus
        for pod in pending:
            nodes, reasons = sorted(free, key=lambda node: (node.capacity_type, -free[node])), Counter()
            for node in nodes:
                if (reason := self._why_not(pod, node, free[node])) is None:
                    pod.node, free[node] = node, free[node] - pod.gpus
                    self._enter(pod, "loading", self.load_seconds)
                    self.loads += [(pod.endpoint, pod.image)] if pod.group[0] is pod else []
                    break
                reasons[reason] += 1
            else:
                causes = ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items()))
                message = f"0/{len(nodes)} nodes are available: {causes}. preemption: No preemption victims found."
                if message != pod.why_pending:
                    pod.why_pending = message
                    self._enter(pod, "pending")

    def _why_not(self, pod, node, free):
        """The scheduler gives the first filter that a node fails."""
        if node.cordoned_at is not None:
            return "node(s) were unschedulable"
        if not pod.suits(node):
            return "node(s) didn't match Pod's node affinity/selector"
        if self.host_port and any(one.node is node for one in self.pods_of(pod.endpoint)):
            return "node(s) didn't have free ports for the requested pod ports"
        return f"Insufficient {GPU}" if free < pod.gpus else None

    def _run_gateway(self):
        routes = [live for (kind, _), named in self.objects.items() if kind == "HTTPRoute" for live in named.values()]
        for route in routes:
            answer = {"status": "True", "observedGeneration": route["metadata"]["generation"]}
            conditions = [answer | {"type": kind} for kind in ("Accepted", "ResolvedRefs")]
            parent = {"parentRef": route["spec"]["parentRefs"][0], "conditions": conditions}
            self._set_status("HTTPRoute", route, {"parents": [parent]})
        if not self.alb:
            return
        # AWS's controller binds a target group to each Service that a route names.
        for key in [key for key in self.objects if key[0] == "TargetGroupBinding"]:
            del self.objects[key]
        for route in routes:
            for backend in route["spec"]["rules"][0]["backendRefs"]:
                namespace, name = backend.get("namespace", route["metadata"]["namespace"]), backend["name"]
                if self.get("Service", namespace, name):
                    binding = {
                        "metadata": {"name": name, "namespace": namespace},
                        "spec": {"serviceRef": {"name": name}, "targetGroupARN": name},
                    }
                    self.objects["TargetGroupBinding", namespace][name] = binding
