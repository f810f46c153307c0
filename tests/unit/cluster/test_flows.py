"""`reconcile` and the survey, on a state table and an API in memory. The cluster's id is not its region."""

import time
from types import SimpleNamespace

import boto3
import pytest

from inferfleet.adapters.kubernetes.informer import Informer
from inferfleet.adapters.store.cluster_state import ClusterState
from inferfleet.adapters.store.lease import Lease
from inferfleet.flows.cluster import survey as survey_module
from inferfleet.flows.cluster.collectors import Collectors
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.flows.cluster.observer import Observer
from inferfleet.flows.cluster.reconcile import reconcile
from inferfleet.model import kinds
from inferfleet.model.api.autoscaling import Autoscaling
from inferfleet.model.failure import Code
from inferfleet.model.resources import HEARTBEAT, INVENTORY, Partition
from inferfleet.model.state.assignment import Autoscale, Work
from inferfleet.model.state.cluster import InventoryRecord
from inferfleet.model.state.inventory import Inventory
from inferfleet.model.state.observation import ApplyFailure, Heartbeat, Observation
from tests.unit.cluster.builders import (
    GENERIC,
    NAMESPACE,
    NOW,
    pod,
    revision,
    work,
)
from tests.unit.cluster.fakes import FakeKube
from tests.unit.installation import GATEWAY, US, settings


class NewerWork(Work):
    novelty: int


class Cluster:
    def __init__(self, records):
        self.kube, self.state, self.enqueued, self.written = FakeKube(), ClusterState(records, "blue"), [], []
        self.state.write(
            Partition.CLUSTER, INVENTORY, InventoryRecord(at=NOW * 2, inventory=Inventory.model_construct())
        )
        write = self.state.write
        self.state.write = lambda kind, name, record: (self.written.append((kind, name)), write(kind, name, record))
        self.context = ClusterContext(
            settings=settings(
                clusters={"blue": {"name": "us", "region": US, "gateways": [GATEWAY]}},
                allowed_namespaces=[NAMESPACE],
                allowed_queues=[f"arn:aws:sqs:{US}:123456789012:*"],
            ),
            cluster_id="blue",
            kube=self.kube,
            state=self.state,
            lease=Lease(records, "blue"),
            queue=SimpleNamespace(send=self.enqueued.extend),
            start_survey=lambda: None,
            pass_to_survey=None,
            aws=lambda service, region: boto3.client(service, region),
        )

    def assign(self, work):
        self.state.write(Partition.ASSIGNMENT, work.assignment.endpoint, work)
        assert reconcile(self.context, [work.assignment.endpoint]) == set()

    def survey(self, sweep=True):
        """It has time for one look."""
        self.written.clear()
        self.kube.calls.clear()
        seconds = iter([900])
        survey_module.survey(self.context, None, sweep=sweep, seconds_left=lambda: next(seconds, 0))

    def observation(self, name="llm"):
        return self.state.read(Partition.OBSERVATION, Observation, [name]).get(name)

    def failure(self, name="llm"):
        return self.state.read(Partition.APPLY_FAILURE, ApplyFailure, [name]).get(name)


@pytest.fixture
def cluster(records, monkeypatch):
    monkeypatch.setattr(survey_module, "POLL_SECONDS", 0)
    monkeypatch.setattr(survey_module, "IDLE_POLL_SECONDS", 0)
    return Cluster(records)


def test_a_creation_is_two_lists_and_one_write_per_object_and_the_workload_waits_only_for_the_name(cluster):
    cluster.assign(work(gateway=GENERIC))
    written = [kinds.SERVICE, kinds.DEPLOYMENT, kinds.SERVICE, kinds.ROUTE, kinds.BUDGET]
    assert (cluster.kube.count("list"), cluster.kube.calls[2:]) == (2, [("apply", kind) for kind in written])


@pytest.mark.parametrize(("kind", "taken_back"), [(kinds.SERVICE, 0), (kinds.BUDGET, 3)])
def test_a_taken_name_is_left_alone_and_nothing_stays_or_is_written_again(cluster, kind, taken_back):
    theirs = cluster.kube.put(kind, {"metadata": {"name": "llm", "namespace": NAMESPACE}})
    cluster.assign(work())
    assert (list(cluster.kube.objects.values()), cluster.failure().failure.code) == ([theirs], Code.NAME_CONFLICT)
    assert cluster.kube.count("delete") == taken_back
    cluster.kube.calls.clear()
    reconcile(cluster.context, ["llm"])
    assert cluster.kube.count("apply") == cluster.kube.count("delete") == 0
    cluster.kube.objects.clear()
    reconcile(cluster.context, ["llm"])
    assert (len(cluster.kube.objects), cluster.failure()) == (4, None)


def test_a_first_assignment_creates_nothing_beside_workloads_of_another_history(cluster):
    cluster.assign(work())
    before = dict(cluster.kube.objects)
    cluster.assign(work(revision("b"), generation=9, issued=[9]))
    assert cluster.kube.objects == before


@pytest.mark.parametrize(("taken", "left"), [(False, ["llm"]), (True, ["llm", "llm--a"])])
def test_an_earlier_releases_budget_goes_once_its_successor_exists(cluster, taken, left):
    cluster.assign(work())
    cluster.survey()
    old = cluster.kube.objects.pop(kinds.Ref(kinds.BUDGET, NAMESPACE, "llm"))
    old["metadata"]["name"] = "llm--a"
    cluster.kube.put(kinds.BUDGET, old)
    if taken:
        cluster.kube.put(kinds.BUDGET, {"metadata": {"name": "llm", "namespace": NAMESPACE}})
    cluster.assign(work(start_by=0))
    assert sorted(ref.name for ref in cluster.kube.objects if ref.kind is kinds.BUDGET) == left


def test_a_quiet_sweep_lists_each_kind_and_the_nodes_once_and_writes_only_the_heartbeat(cluster):
    for name in ("a", "b", "c"):
        cluster.assign(work(endpoint=name))
    cluster.survey()
    cluster.survey()
    assert len(cluster.kube.calls) == len(set(cluster.kube.calls)) == 10
    assert (cluster.written, cluster.enqueued) == ([(Partition.CLUSTER, HEARTBEAT)], [])


def test_a_sweep_sees_a_cordon_and_a_later_wake_up_does_not_forget_it(cluster):
    cluster.assign(work())
    cluster.kube.put(kinds.POD, pod("p"))
    cluster.kube.put(kinds.NODE, {"metadata": {"name": "n1"}, "spec": {"unschedulable": True}})
    cluster.survey()
    assert (eviction := cluster.observation().eviction)
    cluster.context.lease.acquire("drops the mail"), cluster.context.lease.release("drops the mail")
    cluster.context.lease.post(["llm"])
    cluster.survey(sweep=False)
    assert (cluster.observation().eviction, cluster.written) == (eviction, [])


def test_an_absent_endpoint_is_reported_and_neither_created_nor_enqueued(cluster):
    cluster.assign(work(start_by=1))
    cluster.survey()
    assert (cluster.observation().absent, cluster.kube.objects, cluster.enqueued) == (True, {}, [])


@pytest.mark.parametrize("heartbeat", [None, Heartbeat(at=1)])
def test_without_a_recent_heartbeat_a_wake_up_sweeps_and_tells_the_taken_paths_first(cluster, heartbeat):
    for name, path in {"found": "/x", "orphan": "/y", "plain": "/inference/plain", "known": "/z"}.items():
        cluster.assign(work(endpoint=name, path=path, gateway=GENERIC))
    cluster.assign(work(endpoint="found", generation=9, issued=[9]))
    for name in ("orphan", "plain"):
        cluster.state.write(Partition.ASSIGNMENT, name, None)
    cluster.state.write(Partition.CLUSTER, HEARTBEAT, heartbeat)
    cluster.survey(sweep=False)
    assert [kind for kind, _ in cluster.written] == [Partition.CLUSTER, Partition.OBSERVATION, Partition.OBSERVATION]
    assert cluster.state.heartbeat().paths == {"found": "/x", "orphan": "/y"}


def test_a_newer_record_stops_only_its_own_endpoint_until_it_can_be_read(cluster):
    cluster.assign(work())
    cluster.survey()
    objects, before = dict(cluster.kube.objects), cluster.observation()
    newer = NewerWork(**dict(work(revision(replicas=5), generation=8, issued=[7, 8])), novelty=1)
    cluster.assign(newer)
    failure = cluster.failure()
    assert (failure.generation, failure.failure.code, cluster.kube.objects) == (None, Code.STACK_OUTDATED, objects)
    assert failure.failure.message.endswith("upgrade the stack inferfleet-test-cluster-blue")
    cluster.state.write(Partition.APPLY_FAILURE, "llm", None)
    cluster.assign(work(endpoint="other"))
    cluster.survey()
    assert (cluster.failure(), cluster.observation(), cluster.state.heartbeat().orphans) == (failure, before, [])
    assert cluster.observation("other").applied
    cluster.survey()
    assert cluster.written == [(Partition.CLUSTER, HEARTBEAT)]
    cluster.state.write(Partition.ASSIGNMENT, "llm", work())
    cluster.survey()
    assert cluster.failure() is None


@pytest.fixture
def observer(cluster):
    informer = Informer(cluster.kube, cluster.context.sources, "test")
    collectors = Collectors(cluster.context, None, informer.nudge)
    observer = Observer(cluster.context, informer, collectors, cluster.state.heartbeat())

    def after_an_event(reassigned=()):
        informer.close()
        observer.look_at({"llm"}, set(reassigned))

    yield SimpleNamespace(after_an_event=after_an_event, sweep=observer.sweep, wait=lambda: informer.changed(10))
    collectors.close()


def test_an_ordinary_start_is_stored_twice_and_its_assignment_read_once(cluster, observer, monkeypatch):
    cluster.assign(work())
    cluster.written.clear()
    observer.after_an_event(reassigned=["llm"])
    monkeypatch.setattr("inferfleet.adapters.store.cluster_state.unpack", None)
    for state in ("creating", "loading", "ready"):
        cluster.kube.put(kinds.POD, pod("p", state))
        observer.after_an_event()
    monkeypatch.undo()
    assert (cluster.written, cluster.observation().of("a").ready) == ([(Partition.OBSERVATION, "llm")] * 2, 1)


def test_a_problem_during_a_start_is_stored_at_once(cluster, observer):
    cluster.assign(work())
    observer.after_an_event()
    cluster.kube.put(kinds.POD, pod("p", "crashed"))
    observer.after_an_event()
    assert cluster.observation().of("a").problem.failure.code is Code.CRASH_LOOP


def test_an_unreadable_queue_is_named_wakes_a_replica_and_then_costs_no_write(cluster, observer, monkeypatch):
    metric = {"type": "sqs_queue_length", "queue_url": f"https://sqs.{US}.amazonaws.com/123456789012/jobs"}
    autoscale = Autoscale(policy=Autoscaling(min_replicas=0, metrics=[metric]), count=0, epoch=1)
    cluster.assign(work(revision(replicas=0)).but(autoscale=autoscale))
    clock = SimpleNamespace(now=time.time(), time=lambda: clock.now)
    for module in ("background", "collectors"):
        monkeypatch.setattr(f"inferfleet.flows.cluster.{module}.time", clock)
    for _ in range(5):
        cluster.written.clear()
        clock.now += 60
        observer.sweep(heartbeat_first=False)
        assert observer.wait() == {"llm"}
        observer.after_an_event()
    scaled = cluster.observation().scaled
    assert (scaled.count, scaled.failure.code) == (1, Code.LOAD_UNREADABLE)
    assert scaled.failure.message == "cannot read the queue jobs: AWS.SimpleQueueService.NonExistentQueue"
    assert cluster.written == [(Partition.CLUSTER, HEARTBEAT)]
