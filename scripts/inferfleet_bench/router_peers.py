"""Our router and its peers, each as processes in front of stand-in engines of its own."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import aiohttp
import psutil
from uv import find_uv_bin

from inferfleet.router import shipping
from inferfleet.router.table import Policy
from inferfleet_bench import router_rig
from inferfleet_bench.router_engine import MODEL
from inferfleet_sandbox.aws.environment import client_env, without_profiles
from inferfleet_stacks import downloads
from inferfleet_stacks.bundle import pins

PEERS = ("litellm[proxy]==1.108.*", "smg==1.13.*")
CHAT, LOOPBACK = "/v1/chat/completions", "127.0.0.1"
OURS, ROUND_ROBIN, SMG, LITELLM, DIRECT = "inferfleet", "Round robin", "smg", "LiteLLM", "No router"
_POLICIES: dict[str, Policy] = {OURS: "predicted_wait", ROUND_ROBIN: "round_robin"}
# Nothing listens there. The router's AWS client, and LiteLLM's price list, must not look for the network.
_OFFLINE = client_env(9, "us-east-1") | without_profiles() | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}


def _environment(names: str, python: Path, packages: Sequence[str]) -> Path:
    def install(prefix: Path) -> None:
        subprocess.run([python, "-m", "venv", "--without-pip", prefix], check=True)
        subprocess.run(
            [find_uv_bin(), "pip", "install", "--quiet", "--python", prefix / "bin/python", *packages], check=True
        )

    return downloads.installed((*packages, str(python)), names, install, print) / "bin"


@cache
def _peers() -> Path:
    return _environment("LiteLLM and smg", downloads.python(shipping.PYTHON, print), PEERS)


@cache
def _pod_python() -> Path:
    """The Python and the libraries that a router pod has. Its image brings botocore."""
    libraries = pins((*shipping.LIBRARIES, "botocore"))
    return _environment("the router's libraries", downloads.python(shipping.PYTHON, print), libraries) / "python"


@dataclass
class System:
    cluster: router_rig.Cluster
    hosts: list[str]
    """The engines'."""
    urls: list[str] = field(default_factory=list)
    key: str = "sk-benchmark"
    processes: list[psutil.Process] = field(default_factory=list)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}

    def cpu_seconds(self) -> float:
        every = (one for process in self.processes for one in (process, *process.children(recursive=True)))
        return float(sum(sum(one.cpu_times()[:2]) for one in every))


def _start(stack: AsyncExitStack, argv: list[str | Path], **env: str) -> psutil.Process:
    process = subprocess.Popen(
        argv, env=os.environ | _OFFLINE | env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    stack.callback(process.wait)
    stack.callback(process.kill)
    return psutil.Process(process.pid)


def _start_ours(stack: AsyncExitStack, system: System) -> None:
    place = system.cluster.put_router()
    config = router_rig.config(queue_url=f"{_OFFLINE['AWS_ENDPOINT_URL']}/queue")
    sources = os.pathsep.join(map(str, (Path(shipping.__file__).parents[2], Path(__file__).parents[1])))
    argv: list[str | Path] = [_pod_python(), *system.cluster.arguments(config, place)]
    system.processes.append(_start(stack, argv, PYTHONPATH=sources))
    system.urls.append(f"http://{place.host}:{place.port}")


def _start_peer(stack: AsyncExitStack, system: System, name: str) -> None:
    file, (port, metrics) = (
        Path(stack.enter_context(tempfile.TemporaryDirectory()), "peer.yaml"),
        router_rig.free_ports(2),
    )
    engines, listen = (
        [f"http://{host}:{system.cluster.port}" for host in system.hosts],
        ["--host", LOOPBACK, "--port", str(port)],
    )
    if name == SMG:
        (file := file.with_suffix(".json")).write_text(
            json.dumps({"version": 1, "workers": [{"url": one} for one in engines]})
        )
        options = f"--prometheus-host {LOOPBACK} --prometheus-port {metrics} --enable-igw --discovery-provider file"
        options += " --policy cache_aware --history-backend none --disable-tokenizer-autoload --log-level warn"
        argv: list[str | Path] = [
            _peers() / "python",
            "-m",
            "smg",
            "launch",
            "--discovery-file",
            file,
            *options.split(),
        ]
    else:
        models = [{"model": f"hosted_vllm/{MODEL}", "api_base": f"{one}/v1", "api_key": "none"} for one in engines]
        file.write_text(json.dumps({"model_list": [{"model_name": MODEL, "litellm_params": one} for one in models]}))
        argv = [_peers() / "litellm", "--config", file]
    system.processes.append(_start(stack, [*argv, *listen], LITELLM_MASTER_KEY=system.key))
    system.urls.append(f"http://{LOOPBACK}:{port}")


@asynccontextmanager
async def running(
    name: str, *, routers: int, engines: int, tokens_per_second: float = 0, cluster: router_rig.Cluster | None = None
) -> AsyncIterator[System]:
    """Yields once every router answers."""
    cluster = cluster or router_rig.Cluster()
    system = System(cluster, [cluster.new_host() for _ in range(engines)])
    async with AsyncExitStack() as stack:
        module = "inferfleet_bench.router_engine"
        _start(stack, [sys.executable, "-m", module, str(cluster.port), str(tokens_per_second), *system.hosts])
        if name in _POLICIES:
            await cluster.start()
            stack.push_async_callback(cluster.stop)
            system.key = cluster.put_key("benchmark")
            cluster.put_route(MODEL, policy=_POLICIES[name])
            for host in system.hosts:
                cluster.put_pod(host, MODEL)
        direct = [f"http://{host}:{cluster.port}" for host in system.hosts]
        await _answering(system, direct)
        system.urls = direct if name == DIRECT else []
        for _ in range(0 if name == DIRECT else routers):
            _start_ours(stack, system) if name in _POLICIES else _start_peer(stack, system, name)
        await _answering(system, system.urls)
        yield system


async def _answering(system: System, urls: list[str]) -> None:
    deadline, body = time.monotonic() + 180, {"model": MODEL, "messages": [{"role": "user", "content": "Ready?"}]}
    async with aiohttp.ClientSession(headers=system.headers) as http:
        for url in urls:
            while True:
                with suppress(aiohttp.ClientError):
                    async with http.post(url + CHAT, json=body) as response:
                        if response.status == 200:
                            break
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{url} does not answer")
                await asyncio.sleep(0.2)
