import json
import secrets
import signal
import subprocess
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import psutil
import pytest

from inferfleet_sandbox import control, kubernetes
from inferfleet_sandbox.control import SandboxError
from inferfleet_sandbox.folder import Folder
from inferfleet_sandbox.processes import Processes
from tests.sandbox.rig import Cluster, eventually, pod, route, service


def working_in(directory: Path) -> list[psutil.Process]:
    """Found by working directory, so as not to rely on the sandbox's own record."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()).is_relative_to(directory.resolve()):
                found.append(process)
    return found


def test_two_sandboxes_share_nothing(cluster: Cluster, other: Cluster) -> None:
    cluster.apply(pod("alone"), service("alone"), route("alone", {"alone": 1}))
    eventually(lambda: cluster.complete("/alone").status == 200)
    assert other.complete("/alone").status == 404
    assert other.description["env"]["AWS_ENDPOINT_URL"] != cluster.description["env"]["AWS_ENDPOINT_URL"]


def test_everything_listens_on_loopback(cluster: Cluster) -> None:
    sockets = [each for process in working_in(cluster.directory) for each in process.net_connections()]
    assert sum(each.status == psutil.CONN_LISTEN for each in sockets) >= 7
    assert [each for each in sockets if not ip_address(each.laddr.ip).is_loopback] == []


def test_the_stand_ins_follow_the_settings(other: Cluster) -> None:
    (node,) = other.get("nodes", "-l", "eks.amazonaws.com/capacityType=ON_DEMAND,eks.amazonaws.com/nodegroup=gpu")[
        "items"
    ]
    assert node["status"]["allocatable"]["nvidia.com/gpu"] == "4"
    settings = json.loads((other.directory / "settings.json").read_text())
    assert settings["clusters"]["eu-west-1"]["gateways"][0]["url"] == other.files["gateway_url"]

    spec = {"targetReference": {"name": "bound"}, "defaultConfiguration": {"targetType": "ip"}}
    targets = {"apiVersion": "gateway.k8s.aws/v1", "kind": "TargetGroupConfiguration", "metadata": {"name": "bound"}}
    other.apply(service("bound"), service("bare"), targets | {"spec": spec}, route("bound", {"bare": 1, "bound": 0}))
    (binding,) = eventually(lambda: other.get("targetgroupbindings")["items"])
    assert binding["spec"]["serviceRef"] == {"name": "bound", "port": 80}
    other.apply(route("bound", {"bare": 1}))
    eventually(lambda: not other.get("targetgroupbindings")["items"])


def test_down_leaves_nothing_and_spares_the_neighbour(cluster: Cluster, other: Cluster) -> None:
    with pytest.raises(SandboxError, match="already up"):
        control.up(other.directory, [other.region])
    sockets = Folder(other.directory).socket(other.region, "pods").parent
    assert len(working_in(other.directory)) >= 7
    control.down(other.directory)
    control.down(other.directory)
    assert working_in(other.directory) == []
    assert not sockets.exists()
    assert cluster.kubectl("get", "--raw", "/readyz") == "ok"
    with pytest.raises(SandboxError, match="no sandbox is up"):
        control.fault(other.directory, other.region, "down")


def test_down_finds_orphans_and_spares_a_reused_pid(tmp_path: Path) -> None:
    folder = Folder(tmp_path)
    folder.claim()
    folder.reset()
    Processes(folder).start("parent", ["/bin/sh", "-c", "/bin/sleep 60 &"], {})
    eventually(lambda: [process.name() for process in working_in(tmp_path)] == ["sleep"])
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as stranger:
        with (folder.run / "processes").open("a") as record:
            record.write(f"{stranger.pid} {secrets.token_hex(16)} etcd\n")
        control.down(tmp_path)
        spared = stranger.poll() is None
        stranger.kill()
    assert spared
    assert working_in(tmp_path) == []


def test_an_interrupted_start_cleans_up(tmp_path: Path) -> None:
    script = "import pathlib, sys; from inferfleet_sandbox import control; control.up(pathlib.Path(sys.argv[1]))"
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stderr=subprocess.PIPE) as starting:
        eventually(Folder(tmp_path).log("us-east-1-standins").exists, 300)
        starting.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in starting.communicate()[1]
    assert working_in(tmp_path) == []


def test_a_failed_start_names_the_log_and_cleans_up(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(kubernetes, "etcd", lambda *_: ["/bin/sh", "-c", "echo disk full; exit 3"])
    with pytest.raises(SandboxError, match=r"etcd exited with status 3; see .*etcd\.log, which ends: disk full"):
        control.up(tmp_path, ["us-east-1"])
    assert working_in(tmp_path) == []


def test_a_directory_of_other_files_is_refused(tmp_path: Path) -> None:
    (tmp_path / "logs").mkdir()
    with pytest.raises(SandboxError, match="not empty"):
        control.up(tmp_path)
    control.down(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["logs"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"regions": []}, "at least one region"),
        ({"regions": ["us-east-1", "US-EAST-1"]}, "each cluster once"),
        ({"regions": ["../up"]}, "must be an AWS region"),
        ({"gpus": -1}, "number of GPUs"),
        ({"overrides": {"timings": {"sweep_second": 2}}}, "did you mean sweep_seconds"),
        ({"overrides": {"clusters": {"sa-east-1": {"name": "far"}}}}, "must be the sandbox's regions"),
        ({"traefik": True}, "inferfleet_sandbox.isolated"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_made(tmp_path: Path, options: dict[str, Any], cause: str) -> None:
    with pytest.raises(SandboxError, match=cause):
        control.up(tmp_path / "new", **options)
    assert not (tmp_path / "new").exists()
