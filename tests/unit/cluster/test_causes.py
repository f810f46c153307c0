"""Which waits another pod's leaving could end."""

import pytest

from inferfleet.decide.cluster.observation.attention import needs_reconcile
from inferfleet.model import kinds
from inferfleet.model.failure import Code
from inferfleet.model.state.assignment import Fetching
from tests.unit.cluster.builders import (
    SURGE_WAIT,
    look,
    objects_of,
    only,
    pod,
    rendering,
    work,
)

SELECTOR = "3 node(s) didn't match Pod's node affinity/selector"
PREEMPTION = " preemption: 0/4 nodes are available: 4 Preemption is not helpful for scheduling."


@pytest.mark.parametrize(
    ("reason", "contended"),
    [
        ("1 Insufficient nvidia.com/gpu", True),
        ("1 Too many pods", True),
        ("1 node(s) didn't have free ports for the requested pod ports", True),
        ("1 node(s) didn't match pod anti-affinity rules", True),
        ("1 node(s) didn't satisfy existing pods anti-affinity rules", True),
        ("1 node(s) didn't match pod topology spread constraints", True),
        ("1 node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode", True),
        ("1 node(s) exceed max volume count", True),
        ("1 node(s) had a reason that a later scheduler gives", True),
        ("1 node(s) were unschedulable", False),
        ("1 node(s) had untolerated taint {dedicated: batch}", False),
        ("1 node(s) had taint {dedicated: batch}, that the pod didn't tolerate", False),
        ("1 node(s) had volume node affinity conflict", False),
    ],
)
def test_the_schedulers_reasons(reason, contended):
    for reasons in (f"{reason}, {SELECTOR}", f"{SELECTOR}, {reason}"):
        why = f"0/4 nodes are available: {reasons}.{PREEMPTION}"
        problem = look(work(), [pod("p", "pending", why=why)]).of("a").problem
        assert (problem.failure.code, problem.contended) == (Code.UNSCHEDULABLE, contended)
        assert problem.failure.message == f"unschedulable: 0/4 nodes are available: {reasons}."


def test_another_schedulers_words_count_as_contended():
    assert look(work(), [pod("p", "pending", why="pod group is not ready")]).of("a").problem.contended


def test_a_contended_pod_is_overdue_after_the_surge_wait():
    pods = [pod("p", "pending")]
    first = look(work(), pods)
    assert [look(work(), pods, first, wait).of("a").problem.overdue for wait in (SURGE_WAIT - 1, SURGE_WAIT)] == [
        False,
        True,
    ]


@pytest.mark.parametrize(("message", "contended"), [("exceeded quota: gpus", True), ("violates PodSecurity", False)])
def test_a_refused_pod(message, contended):
    objects = objects_of(work())
    refused = {"type": "ReplicaFailure", "status": "True", "message": f'pods "p" is forbidden: {message}'}
    only(objects, kinds.DEPLOYMENT)["status"] = {"conditions": [refused]}
    assert look(work(), objects=objects).of("a").problem.contended is contended


@pytest.mark.parametrize(
    ("event", "contended"),
    [('Multi-Attach error for volume "v" Volume is already used by pod(s) q', True), ("mount.nfs: timed out", False)],
)
def test_a_volume_that_does_not_mount(event, contended):
    problem = look(work(), [pod("p", "creating")], mounts={"p": event}).of("a").problem
    assert (problem.failure.code, problem.contended) == (Code.MOUNT_FAILED, contended)


@pytest.mark.parametrize(("missing", "mendable"), [("inferfleet-weights-1", True), ("theirs", False)])
def test_reconcile_is_called_for_a_deleted_weight_runtime(missing, mendable):
    weights = Fetching.model_construct(pin=None, identity="i", runtime="inferfleet-weights-1", prefetch=None)
    assigned = work(renderings={"a": rendering(weights=weights)})
    observation = look(assigned, [pod("p", "creating")], mounts={"p": f'configmap "{missing}" not found'})
    assert needs_reconcile(observation) is mendable


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("The node was low on resource: ephemeral-storage. Threshold quantity: 2Gi, available: 1Gi.", Code.OUT_OF_DISK),
        ('Usage of EmptyDir volume "weights" exceeds the limit "1Gi". ', Code.OUT_OF_DISK),
        ("The node was low on resource: memory. ", Code.NOT_READY),
    ],
)
def test_an_eviction_for_disk_explains_the_pod_that_replaces_it(message, code):
    evicted = pod("gone")
    evicted["status"] = {
        "phase": "Failed",
        "reason": "Evicted",
        "message": message,
        "startTime": "2100-01-01T00:00:00Z",
    }
    assert look(work(), [evicted, pod("p", "loading")]).of("a").problem.failure.code is code
