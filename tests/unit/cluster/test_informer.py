"""The copy of a cluster's objects, through lists, events and broken watches."""

import json
import time

import pytest

from inferfleet.adapters.kubernetes.informer import MOST_NAMED, Informer
from inferfleet.model.kinds import POD, SERVICE
from inferfleet.model.names import owner_labels
from tests.unit.cluster.fakes import FakeKube


def put(kube, endpoint, kind=SERVICE, **fields):
    metadata = {"name": endpoint, "namespace": "n", "labels": owner_labels("test", endpoint)}
    return kube.put(kind, {"metadata": metadata, **fields})


def watch_of_services(informer, kube):
    informer.open()
    deadline = time.monotonic() + 10
    while (SERVICE, "n") not in kube.watches:
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return kube.watches[SERVICE, "n"]


def specs(informer, name):
    return [live.get("spec") for live in informer.live(name).objects.values()]


@pytest.fixture
def kube():
    return FakeKube()


@pytest.fixture
def informer(kube):
    informer = Informer(kube, [(SERVICE, "n")], "test")
    yield informer
    informer.close()


def test_a_few_endpoints_are_listed_once_and_many_all_together(kube, informer):
    put(kube, "a"), put(kube, "a", POD), put(kube, "b")
    informer.load(["a"])
    informer.load(["a"])
    assert (informer.names, len(informer.live("a").pods), kube.count("list")) == ({"a"}, 1, 2)
    informer.load([f"e{number}" for number in range(MOST_NAMED)])
    assert (informer.names, informer.is_whole, kube.count("list")) == ({"a", "b"}, True, 4)


def test_events_add_change_and_delete_even_when_they_come_in_pieces(kube, informer):
    informer.load_all()
    stream, _ = watch_of_services(informer, kube)
    line = json.dumps({"type": "ADDED", "object": put(kube, "a", spec=1)}).encode() + b"\n"
    stream.send("BOOKMARK", {"metadata": {"resourceVersion": "1"}})
    stream.chunks.put(line[:20])
    stream.chunks.put(line[20:])
    assert (informer.changed(10), specs(informer, "a")) == ({"a"}, [1])
    stream.send("MODIFIED", put(kube, "a", spec=2))
    assert (informer.changed(10), specs(informer, "a")) == ({"a"}, [2])
    stream.send("DELETED", put(kube, "a"))
    assert (informer.changed(10), informer.names) == ({"a"}, set())


def test_a_watch_starts_at_the_oldest_list_and_does_not_undo_a_newer_one(kube, informer):
    informer.load(["a"])
    old = put(kube, "b", spec="old")
    put(kube, "b", spec="new")
    informer.load(["b"])
    stream, version = watch_of_services(informer, kube)
    assert version < int(old["metadata"]["resourceVersion"])
    stream.send("ADDED", old)
    assert (informer.changed(10), specs(informer, "b")) == ({"b"}, ["new"])


def test_after_a_broken_watch_everything_is_listed_anew(kube, informer):
    put(kube, "a")
    informer.load_all()
    watch_of_services(informer, kube)[0].send("ERROR", {"code": 410})
    assert (informer.changed(10), informer.unlisted(["a"]), informer.is_whole) == ({"a"}, {"a"}, False)


def test_a_nudge_ends_the_wait(informer):
    assert informer.changed(0) == set()
    informer.nudge("a")
    assert informer.changed(10) == {"a"}
