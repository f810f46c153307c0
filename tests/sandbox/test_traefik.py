"""The test runs this same file again, as a program, inside a network namespace."""

import sys
from collections import Counter
from pathlib import Path

import pytest

from inferfleet_sandbox import control, isolated, namespace
from tests.sandbox.rig import OFFICIAL_CRDS, Cluster, deployment, eventually, route, service


def test_real_traefik_splits_traffic_between_pods(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    if not OFFICIAL_CRDS or not namespace.available():
        pytest.skip("needs the official Gateway API schemas and a Linux network namespace")
    monkeypatch.setenv("INFERFLEET_CRDS", OFFICIAL_CRDS)
    monkeypatch.chdir(Path(__file__).parents[2])
    assert isolated.run([sys.executable, "-m", "tests.sandbox.test_traefik", str(tmp_path)]) == 0


def split_and_drain(cluster: Cluster) -> None:
    cluster.apply(deployment("old", "m:old", 2), deployment("new", "m:new", 1), service("old"), service("new"))
    cluster.apply(route("split", {"old": 90, "new": 10}))

    def split() -> Counter[str | None]:
        return Counter(cluster.complete("/split").headers.get("x-sim-image") for _ in range(100))

    eventually(lambda: split() == {"m:old": 90, "m:new": 10})
    (parent,) = eventually(lambda: cluster.get("httproute", "split").get("status"))["parents"]
    assert parent["controllerName"] == "traefik.io/gateway-controller"

    stream = cluster.complete("/split", token_ms=100, stream=True, max_tokens=15)
    cluster.kubectl("delete", "pod", stream.headers["x-sim-pod"])
    assert stream.read().endswith(b"data: [DONE]\n\n")


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    try:
        split_and_drain(Cluster(directory, control.up(directory, ["us-east-1"], traefik=True), "us-east-1"))
    finally:
        control.down(directory)
