"""One container's life, and the status that a kubelet would report for it."""

import asyncio
import hashlib
import math
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, Protocol

from inferfleet.model.base import Json
from inferfleet.model.names import COMPONENT, ROUTER
from inferfleet_sandbox.engine import command as vllm
from inferfleet_sandbox.standins.api import now
from inferfleet_sandbox.standins.gang_labels import ALONE_KNOB, is_worker
from inferfleet_sandbox.standins.logs import Log
from inferfleet_sandbox.standins.model import ModelServer
from inferfleet_sandbox.standins.network import Network
from inferfleet_sandbox.standins.program import Knobs, Program
from inferfleet_sandbox.standins.references import MissingError, References, is_account_volume
from inferfleet_sandbox.standins.relay import Relay
from inferfleet_sandbox.standins.runner import files
from inferfleet_sandbox.standins.runner.mounts import Mounts
from inferfleet_sandbox.standins.runner.process import Machine, Process, script_of
from inferfleet_sandbox.standins.runner.volumes import Volumes
from inferfleet_sandbox.standins.server import Server

# Long enough for a passing state to reach the API, as it would from a real kubelet.
GLIMPSE_SECONDS = 0.1
FIRST_BACKOFF_SECONDS = 0.2
LAST_BACKOFF_SECONDS = 10
KILLED = 137, "Error"
TERMINATED = 143, "Error"
NOT_STARTED = 128, "StartError"
COMPLETED = 0, "Completed"

Role = Literal["server", "sidecar", "init", "job"]
Exit = tuple[int, str]


class Host(Protocol):
    """What a container needs of its pod."""

    pod: Json
    address: str
    network: Network
    references: References
    machine: Machine
    volumes: Volumes

    def report(self) -> None: ...
    def warn(self, reason: str, message: str) -> None: ...
    async def news(self, seconds: float = math.inf) -> None: ...


async def within(seconds: float, work: Awaitable[object]) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(None if seconds == math.inf else seconds):
            await work
            return True
    return False


def _exit(code: int) -> Exit:
    return (code, "Error") if code else COMPLETED


class Container:
    def __init__(self, host: Host, spec: Json, role: Role, waiting: str) -> None:
        self._host, self._spec, self.role = host, spec, role
        self._program = Program(spec, {})
        self._env: dict[str, str] = {}
        self._server: Server | None = None
        self._mounts = Mounts(host.volumes, spec)
        self._process: Process | None = None
        self._id = ""
        self._restarts = 0
        self._last: Json = {}
        self._logs: dict[str, Log] = {}
        self.name: str = spec["name"]
        self.state: Json = {"waiting": {"reason": waiting}}
        self.started = self.ready = False
        self.settled = asyncio.Event()
        """Set once an init container lets the next one start."""

    @property
    def has_run(self) -> bool:
        return bool(self._id)

    def status(self) -> Json:
        image = self._program.image
        status = {
            "name": self.name,
            "image": image,
            "imageID": "",
            "ready": self.ready,
            "started": self.started,
            "restartCount": self._restarts,
            "state": self.state,
            "lastState": self._last,
        }
        if self._id:
            digest = hashlib.sha256(image.encode()).hexdigest()
            status |= {"containerID": self._id, "imageID": image if "@" in image else f"{image}@sha256:{digest}"}
        return status

    def log(self, previous: bool) -> Log | None:
        """As with a real kubelet, a container that waits to restart shows its last run either way."""
        return self._logs.get(self._last.get("terminated", {}).get("containerID") if previous else self._id)

    def _knobs(self) -> Knobs:
        return Knobs.annotated(self._env, self._host.pod) if self.role == "server" else Knobs(self._env)

    async def run(self) -> None:
        await self._pull()
        backoff = FIRST_BACKOFF_SECONDS
        while True:
            await self._configure()
            self._start()
            try:
                outcome, message = await self._launch(), ""
            except (OSError, ValueError) as error:
                outcome, message = NOT_STARTED, str(error)
            self._end(outcome, message)
            always = self._spec.get("restartPolicy") == "Always"
            if outcome == COMPLETED and not always:
                self.ready = self.role == "init"
                self.settled.set()
                return
            if self._host.pod["spec"]["restartPolicy"] == "Never" and not always:
                return
            await asyncio.sleep(GLIMPSE_SECONDS)
            await self._back_off(backoff)
            backoff = min(backoff * 2, LAST_BACKOFF_SECONDS)

    def _wait(self, reason: str, message: str) -> None:
        if "terminated" in self.state:
            self._last = self.state
        self.state = {"waiting": {"reason": reason, "message": message}}
        self._host.report()

    async def _pull(self) -> None:
        image, backoff = self._program.image, 2
        cause = f'failed to pull and unpack image "{image}": failed to resolve reference "{image}": {image}: not found'
        cause = f"rpc error: code = NotFound desc = {cause}"
        while "missing" in image:
            await asyncio.sleep(GLIMPSE_SECONDS if backoff == 2 else backoff)
            self._wait("ErrImagePull", cause)
            self._host.warn("Failed", f'Failed to pull image "{image}": {cause}')
            await asyncio.sleep(3 * GLIMPSE_SECONDS)
            self._wait("ImagePullBackOff", f'Back-off pulling image "{image}": ErrImagePull: {cause}')
            backoff = min(backoff * 2, 300)

    async def _configure(self) -> None:
        while True:
            try:
                pod = self._host.pod | {"status": {"podIP": self._host.address}}
                self._env = self._host.references.environment(pod, self._spec)
                self._program = Program(self._spec, self._env)
                break
            except MissingError as missing:
                self._wait("CreateContainerConfigError", str(missing))
                self._host.warn("Failed", f"Error: {missing}")
                await self._host.news()
        if not self.has_run and (seconds := self._knobs().number("SIM_PULL_SECONDS")):
            self.state = {"waiting": {"reason": "ContainerCreating"}}
            self._host.report()
            await asyncio.sleep(seconds)

    def _start(self) -> None:
        self._restarts += self.has_run
        self._id = f"containerd://{uuid.uuid4().hex}{uuid.uuid4().hex}"
        self._logs = dict(list(self._logs.items())[-1:]) | {self._id: Log()}
        self._logs[self._id].write(f"starting {self._program.image} (restarts: {self._restarts})")
        self.state = {"running": {"startedAt": now()}}
        self._host.report()

    async def _launch(self) -> Exit:
        host = self._host
        self._mounts.start(self._env)
        if self.role == "server" and host.machine.engine and self._program.framework == "vllm":
            return await self._run_engine(host.machine.engine)
        may_run = self.role in ("init", "job") or "restartPolicy" in self._spec or self._is_router
        if not (may_run and (script := script_of(self._spec, self._env, self._mounts))):
            return await self._execute()
        process, sockets = self._new_process(), host.machine.sockets / self._id[-12:]
        await process.start(process.python(script, sockets), self._env | await self._api_access())
        if self.role == "server":
            return await self._serve(process, lambda port: sockets.with_suffix(f".{port}"), signs=False)
        self._probed(started=True, ready=self.role != "init")
        if self.role == "sidecar":
            self.settled.set()
        return _exit(await process.wait())

    @property
    def _is_router(self) -> bool:
        return self.role == "server" and self._host.pod["metadata"].get("labels", {}).get(COMPONENT) == ROUTER

    async def _api_access(self) -> dict[str, str]:
        """Gives a pod that has not opted out its service account's token, and says where the API is."""
        host = self._host
        volume = next((one for one in host.pod["spec"].get("volumes", []) if is_account_volume(one)), None)
        return await host.references.project_account(host.pod, host.volumes.folder(volume["name"])) if volume else {}

    def _new_process(self) -> Process:
        host, say = self._host, self._logs[self._id].write
        self._process = Process(
            host.machine, host.pod, self._spec, self._mounts, host.volumes.own / "homes" / self.name, say
        )
        return self._process

    async def _run_engine(self, prefix: Path) -> Exit:
        host, process = self._host, self._new_process()
        socket = host.machine.sockets / f"{self._id[-12:]}.engine"
        words = [self._mounts.outward(word) for word in self._program.argv]
        argv = vllm.command(prefix, words, socket, min(self._program.ports))
        await process.start(argv, vllm.environment(prefix, socket) | self._env)
        return await self._serve(process, lambda port: socket, signs=True)

    async def _serve(self, process: Process, socket_of: Callable[[int], Path], *, signs: bool) -> Exit:
        host = self._host
        self._server = relay = Relay(host.pod["metadata"]["name"], self._program, socket_of, signs=signs)
        await host.network.open(host.address, relay)
        async with asyncio.TaskGroup() as tasks:
            exited, killed = (
                tasks.create_task(process.wait()),
                tasks.create_task(relay.probe(self._spec, self._probed)),
            )
            for pending in (await asyncio.wait([exited, killed], return_when=asyncio.FIRST_COMPLETED))[1]:
                pending.cancel()
        if exited.cancelled():
            host.warn("Unhealthy", f"{killed.result()} probe failed")
            return KILLED
        return _exit(exited.result())

    async def _execute(self) -> Exit:
        """Probes are judged from the spec when something changes, so a steady pod costs nothing."""
        host, began, first = self._host, time.monotonic(), self._knobs()
        if first.crash:
            await asyncio.sleep(GLIMPSE_SECONDS)
            return first.crash
        # The stand-in for a sidecar knows nothing of its ports, so its probes pass.
        startup, readiness, liveness = (
            self._program.probe_failure(f"{name}Probe", host.address) if self.role == "server" else None
            for name in ("startup", "readiness", "liveness")
        )
        guard = "startup" if "startupProbe" in self._spec else "liveness"
        unprobed_worker = is_worker(host.pod) and not {"startupProbe", "readinessProbe"} & self._spec.keys()
        up_since = None
        while True:
            knobs, age = self._knobs(), time.monotonic() - began
            if knobs.crash:
                return knobs.crash
            if knobs.values.get("SIM_KILL") != first.values.get("SIM_KILL"):
                return KILLED
            load = math.inf if startup or knobs.on(ALONE_KNOB) else knobs.number("SIM_STARTUP_SECONDS")
            if up_since is None and age >= load:
                if self.role in ("init", "job"):
                    return COMPLETED
                up_since = age
                await self._listen()
                continue
            if up_since is None:
                probe, cause = guard, startup or "connect: connection refused"
                limit = self._program.patience(f"{guard}Probe")
                self._probed(started=guard != "startup", ready=unprobed_worker and self.role != "init")
            else:
                probe, cause = "liveness", liveness or ""
                limit = up_since + self._program.patience("livenessProbe") if liveness else math.inf
                ailing = knobs.on("SIM_UNREADY") or knobs.on(ALONE_KNOB)
                unready = readiness or ("HTTP probe failed with statuscode: 503" if ailing else None)
                self._probed(started=True, ready=not unready)
                if unready:
                    host.warn("Unhealthy", f"Readiness probe failed: {unready}")
            if age >= limit:
                host.warn("Unhealthy", f"{probe.title()} probe failed: {cause}")
                return KILLED
            await host.news(min(limit, load if up_since is None else math.inf) - age)

    async def _listen(self) -> None:
        self.settled.set()
        if self.role == "server":
            say = self._logs[self._id].write
            say(f"listening on {', '.join(map(str, sorted(self._program.ports)))}")
            self._server = ModelServer(self._host.pod["metadata"]["name"], self._program, self._knobs, self._read, say)
            await self._host.network.open(self._host.address, self._server)

    async def _read(self, path: str) -> bytes | Json | None:
        self._mounts.make(self._env)
        return await asyncio.to_thread(files.read, self._mounts, path)

    def _probed(self, started: bool, ready: bool) -> None:
        if (started, ready) != (self.started, self.ready):
            self.started, self.ready = started, ready
            self._host.report()

    async def _back_off(self, seconds: float) -> None:
        meta, knobs = self._host.pod["metadata"], self._knobs()
        where = f"{meta['name']}_{meta['namespace']}({meta['uid']})"
        message = f"back-off {seconds:g}s restarting failed container={self.name} pod={where}"
        self._wait("CrashLoopBackOff", message)
        self._host.warn("BackOff", f"Back-off restarting failed container {self.name} in pod {where}")
        until = time.monotonic() + seconds
        while self._knobs() == knobs and (left := until - time.monotonic()) > 0:
            await self._host.news(left)

    def _end(self, outcome: Exit, message: str = "") -> None:
        if self._process:
            self._process.kill()
            message = message or self._process.message(failed=outcome != COMPLETED)
            self._process = None
        if self._server:
            self._host.network.close(self._host.address)
            self._server.abort()
            self._server = None
        self._logs[self._id].write(f"exiting with code {outcome[0]}", last=True)
        ended = {"exitCode": outcome[0], "reason": outcome[1], "finishedAt": now(), "containerID": self._id}
        self.state = {"terminated": self.state["running"] | ended | ({"message": message} if message else {})}
        self.started = self.ready = False
        self._host.report()

    async def stop(self, grace: float) -> None:
        if "running" not in self.state:
            return
        if (self._process and not grace) or not await within(grace, self._shut_down()):
            self._end(KILLED)
        elif self._process:
            self._end(_exit(await self._process.wait()))
        else:
            self._end(TERMINATED if self.role == "job" else COMPLETED)

    def kill(self) -> None:
        if "running" in self.state:
            self._end(KILLED)

    async def _shut_down(self) -> None:
        hook = self._spec.get("lifecycle", {}).get("preStop", {})
        if "sleep" in hook:
            await asyncio.sleep(hook["sleep"]["seconds"])
        elif "exec" in hook:
            await asyncio.sleep(1)
            if self._server:
                await self._server.idle.wait()
        if self._process:
            # A real process does its own draining.
            self._process.terminate()
            await self._process.wait()
            if self._server:
                await within(GLIMPSE_SECONDS, self._server.idle.wait())
        elif self._server:
            self._host.network.close(self._host.address)
            await within(self._program.drain_seconds, self._server.idle.wait())
