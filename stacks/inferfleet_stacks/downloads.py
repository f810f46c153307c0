"""Programs that are installed on first use, and kept in the user's cache folder."""

import asyncio
import hashlib
import platform
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path


class InstallError(Exception):
    """A program could not be installed."""


def cache() -> Path:
    return user_cache_path("inferfleet")


def python(version: str, progress: Callable[[str], None] = lambda _: None) -> Path:
    """An interpreter of this version."""
    folder = from_conda((f"python {version}.*", f"python_abi {version}.* *_cp{version.replace('.', '')}"), progress)
    return folder.with_name("python.exe") if sys.platform == "win32" else folder / "python"


def installed(
    specs: tuple[str, ...], names: str, install: Callable[[Path], None], progress: Callable[[str], None]
) -> Path:
    """The folder that `install` fills, once for these `specs`, however many processes ask at the same time."""
    name = hashlib.sha256(repr((specs, sys.platform, platform.machine())).encode()).hexdigest()[:12]
    prefix = cache() / "programs" / name
    complete = prefix / ".complete"
    if not complete.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(prefix.with_suffix(".lock")):
            if not complete.exists():
                progress(f"Installing {names} into {prefix} (once)")
                shutil.rmtree(prefix, ignore_errors=True)
                try:
                    install(prefix)
                except Exception as error:
                    raise InstallError(f"could not install {names}: {error}") from error
                complete.touch()
    return prefix


def from_conda(specs: tuple[str, ...], progress: Callable[[str], None]) -> Path:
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
