"""Start, stop and break a sandbox."""

import fcntl
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from inferfleet_sandbox.errors import SandboxError
from inferfleet_sandbox.folder import Folder
from inferfleet_sandbox.processes import Processes

__all__ = ["DEFAULT_REGIONS", "FAULTS", "SandboxError", "down", "fault", "up"]

DEFAULT_REGIONS = ("us-east-1", "eu-west-1", "ap-northeast-1")
Engine = Literal["stand-in", "vllm"]
API_FAULTS, BALANCER_FAULTS = ("down", "throttle", "hang"), ("balancer-lags", "balancer-refuses")
FAULTS = ("up", *API_FAULTS, *BALANCER_FAULTS)


def up(
    directory: Path,
    regions: Sequence[str] = DEFAULT_REGIONS,
    gpus: int = 64,
    *,
    overrides: Mapping[str, Any] | None = None,
    progress: Callable[[str], None] = lambda _: None,
    traefik: bool = False,
    engine: Engine = "stand-in",
) -> dict[str, Any]:
    """Start a sandbox that outlives the caller, and return the content of its `sandbox.json`.

    A region may have a suffix, as in `us-east-1-green`, which names a further cluster there. `overrides` is merged into
    the settings: maps key by key, anything else whole. With `traefik` the real Traefik is each cluster's gateway, which
    needs the network namespace that `inferfleet_sandbox.isolated` makes. With the engine `vllm`, vLLM pods run the
    real server.
    """
    # These import pydantic and cryptography, which `down` and `fault` can do without.
    from inferfleet_sandbox.launch import launch
    from inferfleet_sandbox.plan import draw_up

    folder = Folder(directory.resolve())
    plan = draw_up(folder, regions, gpus, overrides or {}, traefik)
    if engine == "vllm":
        from inferfleet_sandbox.engine import install

        plan.engine = install.ensure(progress)
    folder.claim()
    with folder.marker.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandboxError(f"a sandbox is starting or stopping in {folder.root}") from None
        processes = Processes(folder)
        if processes.running():
            raise SandboxError(f"a sandbox is already up in {folder.root}; stop it with `inferfleet sandbox down`")
        folder.reset()
        try:
            return launch(plan, processes, progress)
        except BaseException:
            processes.stop()
            folder.release()
            raise


def down(directory: Path) -> None:
    """Stop everything that the sandbox started, if anything. Its logs stay."""
    folder = Folder(directory.resolve())
    if not folder.marker.is_file():
        return
    with folder.marker.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        Processes(folder).stop()
        folder.release()


def running(directory: Path) -> Folder:
    folder = Folder(directory.resolve())
    if not folder.description.exists():
        raise SandboxError(f"no sandbox is up in {folder.root}")
    return folder


def fault(directory: Path, cluster: str, state: str) -> None:
    """Change how a cluster's API treats inferfleet, or how its load balancer follows routes. `up` ends either.

    Pods and the admin kubeconfig are unaffected. A region stands for its only cluster.
    """
    if state not in FAULTS:
        raise SandboxError(f"unknown state {state!r}; the states are {', '.join(FAULTS)}")
    folder = running(directory)
    ids = sorted(path.name for path in folder.clusters.iterdir())
    named = (
        [cluster] if cluster in ids else [id for id in ids if id.startswith(f"{cluster}-") and cluster[-1].isdigit()]
    )
    if len(named) != 1:
        raise SandboxError(f"the sandbox has no cluster {cluster!r}; it has {', '.join(ids)}")
    try:
        if state not in BALANCER_FAULTS:
            folder.ask(named[0], "fault", state)
        if state not in API_FAULTS and folder.socket(named[0], "balancer").exists():
            folder.ask(named[0], "balancer", state)
    except OSError as error:
        raise SandboxError(f"the sandbox does not answer ({error}); see {folder.logs}") from error
