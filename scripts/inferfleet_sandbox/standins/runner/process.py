"""A container's script or engine, as a process of this machine."""

import asyncio
import os
import re
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path, PurePosixPath
from typing import Self

from inferfleet.model.base import Json
from inferfleet_sandbox.aws.environment import client_env, without_profiles
from inferfleet_sandbox.namespace import POD_RANGE
from inferfleet_sandbox.plan import Plan
from inferfleet_sandbox.processes import MARK
from inferfleet_sandbox.standins.references import expand
from inferfleet_sandbox.standins.runner.entry import ACCOUNT
from inferfleet_sandbox.standins.runner.mounts import Mounts

ENTRY = Path(__file__).with_name("entry.py")
PYTHON = re.compile(r"(.*/)?python(3(\.\d+)?)?")
PLAIN_FLAGS = re.compile(r"-[BEIOPSsu]+")
PASSED_ON = ("HF_ENDPOINT", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")
LOG_SECONDS = 1
LONGEST_MESSAGE = 4096
LONGEST_LOG_TAIL = 2048


@dataclass(frozen=True)
class Machine:
    """What a cluster's nodes give to their containers."""

    volumes: Path
    logs: Path
    sockets: Path
    engine: Path | None
    """Where real vLLM is installed, if pods are to run it."""
    tunnel_port: int
    """Scripts reach pod addresses through this port on loopback."""
    defaults: dict[str, str]
    imposed: dict[str, str]
    """What no pod may change: it keeps scripts on the emulator, and lets `down` find them."""

    @classmethod
    def of(cls, plan: Plan, cluster: str) -> Self:
        region = plan.sites[cluster].region

        def inherited(*names: str) -> dict[str, str]:
            return {name: os.environ[name] for name in names if name in os.environ}

        aws = client_env(plan.aws_port, region)
        regions = {"AWS_REGION": region, "AWS_DEFAULT_REGION": aws.pop("AWS_DEFAULT_REGION")}
        return cls(
            volumes=plan.folder.volumes(cluster),
            logs=plan.folder.logs / f"{cluster}-pods",
            sockets=plan.folder.socket(cluster, "pods").parent,
            engine=plan.engine,
            tunnel_port=plan.sites[cluster].tunnel_port,
            defaults={"PATH": os.defpath} | regions | inherited(*PASSED_ON),
            imposed=aws | without_profiles() | inherited(MARK, "LD_LIBRARY_PATH"),
        )


def script_of(container: Json, env: Mapping[str, str], mounts: Mounts) -> list[str] | None:
    """The script and its arguments, if the container is Python running a file of a ConfigMap."""
    if not PYTHON.fullmatch(container.get("command", [""])[0]):
        return None
    words = [expand(word, env) for word in container["command"][1:] + container.get("args", [])]
    words = list(dropwhile(PLAIN_FLAGS.fullmatch, words))
    return words if words and mounts.from_config_map(PurePosixPath(words[0])) else None


class Process:
    def __init__(
        self, machine: Machine, pod: Json, container: Json, mounts: Mounts, home: Path, say: Callable[[str], None]
    ) -> None:
        self._say = say
        self._machine, self._container, self._mounts, self._home = machine, container, mounts, home
        self._hostname = pod["metadata"]["name"]
        self._log = machine.logs / f"{pod['metadata']['namespace']}_{self._hostname}_{container['name']}.log"
        self._message = home / "termination-log"
        self._logged_before = self._passed_on = 0
        self._following: asyncio.Task[None] | None = None
        self._child: asyncio.subprocess.Process | None = None

    def python(self, script: list[str], sockets: Path) -> list[str]:
        """A port that the script listens on becomes a Unix socket, named like `sockets` with the port as its suffix."""
        outward = self._mounts.outward
        message = [outward(self._container["terminationMessagePath"]), str(self._message)]
        pods = [str(POD_RANGE), str(self._machine.tunnel_port), str(sockets)]
        return [sys.executable, "-I", "-B", "-u", str(ENTRY), *message, outward(ACCOUNT), *pods, *map(outward, script)]

    async def start(self, argv: list[str], env: Mapping[str, str]) -> None:
        machine, outward = self._machine, self._mounts.outward
        self._mounts.make(env)
        for folder in self._home, machine.logs:
            folder.mkdir(parents=True, exist_ok=True)
        self._message.write_bytes(b"")
        own = {"HOME": str(self._home), "TMPDIR": str(self._home), "HOSTNAME": self._hostname}
        with self._log.open("ab") as log:
            self._logged_before = log.tell()
            self._child = await asyncio.create_subprocess_exec(
                *argv,
                env=machine.defaults | own | {name: outward(value) for name, value in env.items()} | machine.imposed,
                cwd=self._home,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Not a session of its own, since `down` goes by session.
                process_group=0,
            )
        self._following = asyncio.create_task(self._follow_log())

    async def _follow_log(self) -> None:
        """Passes the output on, for `kubectl logs`."""
        while True:
            await asyncio.sleep(LOG_SECONDS)
            self._pass_log_on()

    def _pass_log_on(self) -> None:
        with self._log.open("rb") as log:
            log.seek(self._logged_before + self._passed_on)
            *lines, _ = log.read().split(b"\n")
        for line in lines:
            self._passed_on += len(line) + 1
            self._say(line.decode(errors="replace"))

    async def wait(self) -> int:
        code = await self._child.wait() if self._child else -signal.SIGKILL
        return code if code >= 0 else 128 - code

    def terminate(self) -> None:
        if self._child and self._child.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self._child.pid, signal.SIGTERM)

    def kill(self) -> None:
        """With whatever it started, as a container ends."""
        if self._following:
            self._following.cancel()
            self._pass_log_on()
        if self._child:
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)

    def message(self, failed: bool) -> str:
        if not self._child:
            return ""
        text = self._mounts.inward(self._message.read_bytes())[-LONGEST_MESSAGE:]
        if not text and failed and self._container["terminationMessagePolicy"] == "FallbackToLogsOnError":
            text = self._mounts.inward(self._log.read_bytes()[self._logged_before :])[-LONGEST_LOG_TAIL:]
        return text.decode(errors="replace")
