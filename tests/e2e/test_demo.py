import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

COMMAND = [Path(sys.executable).with_name("inferfleet"), "demo"]


def left_running(folder):
    return [
        one.info["cmdline"]
        for one in psutil.process_iter(["cmdline"])
        if str(folder) in " ".join(one.info["cmdline"] or [])
    ]


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("engine", "lines"),
    [
        ("stand-in", ["Send an API key", ", 0 failed.", ", 0 reached it.", "Back at 2 replicas"]),
        ("vllm", ["check probabilities failed", ", 0 reached it."]),
    ],
)
def test_the_demo_tells_the_whole_story(tmp_path, monkeypatch, engine, lines):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = subprocess.run([*COMMAND, "--engine", engine], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for line in ("was rolled back", *lines):
        assert line in done.stdout
    assert not re.search(r", [1-9]\d* failed\.", done.stdout)
    assert (left_running(tmp_path), list(tmp_path.glob("inferfleet-*"))) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize("at", ["Deploying the stacks", "A good update"])
def test_ctrl_c_cleans_up(tmp_path, monkeypatch, at):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    reset = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(
        COMMAND, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, preexec_fn=reset
    ) as demo:
        assert any(at in line for line in demo.stdout)
        demo.send_signal(signal.SIGINT)
        said, _ = demo.communicate(timeout=120)
        assert (demo.returncode, "Traceback" in said) == (1, False)
    assert (left_running(tmp_path), list(tmp_path.glob("inferfleet-*"))) == ([], [])
