import os
import shutil
import time

import pytest

from inferfleet.weights.capacity import Limits, reserve
from inferfleet.weights.checksums import Checksum
from inferfleet.weights.errors import WeightsCode, WeightsError
from inferfleet.weights.manifest import File, Manifest
from inferfleet.weights.store import Lease, Store
from tests.unit.weights.pods import SMALL, code, until

SIZE = sum(map(len, SMALL.values()))


@pytest.fixture
def cached(publish, pod):
    def cached(name, idle_seconds):
        each = pod(publish(name=f"org/{name}"))
        each.prefetch()
        os.utime(each.slot / "used", (time.time() - idle_seconds,) * 2)
        return each

    return cached


@pytest.fixture
def kept(tool):
    return lambda: sorted(entry["source"].removeprefix("org/") for entry in tool("list")["entries"])


def test_the_least_recently_used_goes_first_and_verifying_is_no_use(cached, publish, pod, tool, kept):
    used_again, _, _ = cached("a", 300), cached("b", 200), cached("c", 100)
    used_again.prefetch()
    tool("verify")
    assert pod(publish(name="org/d")).resolve("--max-store-bytes", 3 * SIZE)["outcome"] == "source"
    assert kept() == ["a", "c", "d"]


def test_nothing_is_evicted_or_fetched_unless_it_makes_enough_room(hub, cached, publish, pod, kept):
    cached("held", 200).resolve()
    cached("free", 100)
    double, before = pod(publish(SMALL | {"more": bytes(SIZE)})), hub.cdn.sent
    assert code(double.resolve("--max-store-bytes", 2 * SIZE)) == "STORE_LIMIT"
    assert code(double.resolve("--min-free-bytes", "1000T")) == "NO_SPACE"
    report = double.resolve("--max-model-bytes", SIZE)
    assert (report["outcome"], code(report)) == ("failed", "TOO_LARGE")
    assert (kept(), hub.cdn.sent) == (["free", "held"], before)


def test_a_disk_short_of_space_evicts_too(cached, publish, pod, kept, monkeypatch):
    cached("old", 200), cached("new", 100)
    usage = shutil.disk_usage("/")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert pod(publish()).resolve()["outcome"] == "source"
    assert kept() == ["model", "new"]


def test_two_downloads_cannot_count_on_the_same_free_space(cache):
    store, size = Store(cache), shutil.disk_usage(cache).free * 2 // 3

    def begin(name):
        manifest = Manifest(f"s3://models/{name}", (File("weights", size, Checksum("crc32", "0" * 8)),))
        (lease := Lease(store, manifest.identity, name)).renew()
        reserve(store, lease.slot, manifest, Limits())
        return lease

    first = begin("first")
    with pytest.raises(WeightsError) as refused:
        begin("second")
    assert refused.value.code is WeightsCode.NO_SPACE
    first.close()


def test_an_entry_is_held_from_before_resolve_until_the_sidecar_ends(publish, pod, tool, kept):
    first = pod(publish())
    sidecar = first.start("hold")
    until((first.slot / "used").exists)
    first.start("resolve")
    first.finish()
    first.age_lease()
    assert code(tool("prune", first.identity)) == "ACTIVE_LEASE"
    assert tool("prune", "--max-store-bytes", 0)["entries"] == []
    sidecar.terminate()
    assert sidecar.wait(60) == 0
    assert [entry["bytes"] for entry in tool("prune", first.identity)["entries"]] == [SIZE]
    assert kept() == []


def test_a_lease_outlives_its_process_for_a_while_only(publish, pod, tool):
    first = pod(publish())
    first.start("resolve")
    first.finish()
    assert code(tool("prune", first.identity)) == "ACTIVE_LEASE"
    first.age_lease()
    assert tool("prune", first.identity)["outcome"] == "done"


def test_the_sidecar_outlasts_a_cache_that_does_not_work(publish, pod, tmp_path):
    first = pod(publish(), tmp_path / "late")
    sidecar = first.start("hold")
    assert b"CACHE_UNUSABLE" in sidecar.stdout.readline()
    first.cache.mkdir()
    until((first.slot / f"lease-{first.name}").exists)


def test_a_quarantined_copy_stays_while_a_pod_that_loaded_it_runs(publish, pod, tool):
    reader, finder = pod(manifest := publish()), pod(manifest)
    reader.start("resolve")
    reader.finish()
    (reader.slot / "entry/files/stray").touch()
    finder.resolve()
    assert tool("prune")["entries"] == []
    reader.age_lease()
    assert len(tool("prune")["entries"]) == 1
    assert (tool("list")["entries"][0]["quarantined"], finder.loads()) == (0, SMALL)


def test_prune_by_age_and_by_size(cached, tool, kept, cache):
    cached("a", 3000), cached("b", 200), cached("c", 100)
    tool("prune")
    assert kept() == ["a", "b", "c"]
    tool("prune", "--idle-seconds", 1000)
    assert kept() == ["b", "c"]
    tool("prune", "--max-store-bytes", SIZE)
    assert kept() == ["c"]
    assert len(list(cache.rglob("model.safetensors"))) == 1
