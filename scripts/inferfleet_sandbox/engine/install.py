"""Installs vLLM into an environment of its own in the user's cache folder, on first use."""

import subprocess
import sys
from collections.abc import Callable
from fnmatch import fnmatch
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from uv import find_uv_bin

from inferfleet_sandbox import namespace
from inferfleet_sandbox.engine import MODEL, VERSION
from inferfleet_sandbox.errors import SandboxError, installing
from inferfleet_stacks import downloads

TORCH, TRANSFORMERS = "torch==2.13.0", "transformers==5.12.1"
# vLLM requires these only for GPUs, or for images and sound.
UNNEEDED = (
    *("torch*", "pynv*", "flashinfer*", "tilelang", "nvidia*", "nvtx"),
    *("fastsafetensors", "quack*", "tokenspeed*", "humming*", "apache-tvm*"),
)
# The plugin itself stays in `pod/`, which is put on the engine's path.
ENTRY_POINTS = """\
[vllm.platform_plugins]
inferfleet_cpu = inferfleet_cpu:platform
[vllm.general_plugins]
inferfleet_cpu = inferfleet_cpu:register
"""
DOWNLOAD = """\
import sys, huggingface_hub
huggingface_hub.snapshot_download(sys.argv[1], cache_dir=sys.argv[2], allow_patterns=sys.argv[3:])
"""


@installing()
def ensure(progress: Callable[[str], None] = lambda _: None) -> Path:
    """The environment's folder. Its `hub` holds the model, for pods that leave the loading to the engine."""
    if not namespace.available():
        raise SandboxError("real vLLM runs in a network namespace, which needs Linux, unshare, ip and user namespaces")
    specs = (f"vllm {VERSION}", TORCH, TRANSFORMERS, MODEL, sys.version)
    return downloads.installed(specs, f"vLLM {VERSION} and {MODEL}", _install, progress)


def _run(*argv: str | Path) -> None:
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.strip()[-1000:])


def _install(prefix: Path) -> None:
    python = prefix / "bin" / "python"

    def uv_pip(verb: str, *arguments: str) -> None:
        _run(find_uv_bin(), "pip", verb, "--python", python, *arguments)

    _run(sys.executable, "-m", "venv", prefix)
    # pip follows the user's own configuration, which may offer a CPU build. The usual one works too, and is larger.
    _run(python, "-m", "pip", "install", "--no-compile", TORCH)
    uv_pip("install", "--no-deps", f"vllm=={VERSION}")
    (packages,) = prefix.glob("lib/*/site-packages")
    (vllm,) = distributions(name="vllm", path=[str(packages)])
    needed = [
        str(one)
        for one in map(Requirement, vllm.requires or [])
        if (one.marker is None or one.marker.evaluate({"extra": ""}))
        and not any(fnmatch(one.name.lower(), pattern) for pattern in UNNEEDED)
    ]
    uv_pip("install", TORCH, TRANSFORMERS, *needed)
    # With Triton present, vLLM chooses kernels that need a GPU.
    uv_pip("uninstall", "triton")
    (plugin := packages / "inferfleet_cpu-0.dist-info").mkdir()
    (plugin / "METADATA").write_text("Metadata-Version: 2.1\nName: inferfleet-cpu\nVersion: 0\n")
    (plugin / "entry_points.txt").write_text(ENTRY_POINTS)
    _run(python, "-c", DOWNLOAD, MODEL, prefix / "hub", "*.json", "*.txt", "model.safetensors")
