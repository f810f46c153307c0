"""The real programs that the sandbox runs, from conda-forge, kept in the user's cache folder."""

import asyncio
import fcntl
import hashlib
import platform
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from platformdirs import user_cache_path

from inferfleet_sandbox.errors import SandboxError

CORE = ("etcd", "kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "nodejs 24.*")
TRAEFIK = ("traefik >=3.7,<4",)


def cache() -> Path:
    return user_cache_path("inferfleet")


def ensure(progress: Callable[[str], None] = lambda _: None) -> Path:
    """A folder with etcd, the Kubernetes control plane, kubectl, node and npm."""
    return _from_conda(CORE, progress)


def traefik(progress: Callable[[str], None] = lambda _: None) -> Path:
    """The Traefik program. It is apart from the rest because most sandboxes never run it."""
    return _from_conda(TRAEFIK, progress) / "traefik"


def python(version: str, progress: Callable[[str], None] = lambda _: None) -> Path:
    """An interpreter of this version, to run a program as its pod's image would."""
    return _from_conda((f"python {version}.*",), progress) / "python"


def installed(
    specs: tuple[str, ...], names: str, install: Callable[[Path], None], progress: Callable[[str], None]
) -> Path:
    """The folder that `install` fills, once for these `specs`, however many sandboxes start at the same time."""
    name = hashlib.sha256(repr((specs, sys.platform, platform.machine())).encode()).hexdigest()[:12]
    prefix = cache() / "programs" / name
    complete = prefix / ".complete"
    if not complete.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with prefix.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                progress(f"Installing {names} into {prefix} (once)")
                shutil.rmtree(prefix, ignore_errors=True)
                try:
                    install(prefix)
                except Exception as error:
                    raise SandboxError(f"could not install {names}: {error}") from error
                complete.touch()
    return prefix


def _from_conda(specs: tuple[str, ...], progress: Callable[[str], None]) -> Path:
    def install(prefix: Path) -> None:
        # On a thread of its own, so that a caller may already be inside an event loop.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, _install(specs, prefix)).result()

    names = ", ".join(spec.split()[0] for spec in specs)
    return installed(specs, f"{names} from conda-forge", install, progress) / "bin"


async def _install(specs: tuple[str, ...], prefix: Path) -> None:
    # Slow to import, and needed only on the first run.
    import rattler

    downloads = cache() / "conda"
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
