"""Builds the functions' code and their layer as zip files, with uv and without Docker."""

import hashlib
import importlib.metadata
import importlib.resources
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from inferfleet.model.api.settings import Settings
from inferfleet.model.resources import ROUTER_FOLDER, SETTINGS_FILE
from inferfleet.router import shipping
from inferfleet_stacks import downloads

LIBRARIES = (
    "aws-lambda-powertools",
    "boto3",
    "cronsim",
    "fastjsonschema",
    "prometheus-client",
    "pydantic",
    "tzdata",
    "urllib3",
)
# botocore describes some 400 services. A client for one that is not named here cannot be made in a function.
SERVICES = (
    "cloudwatch",
    "dynamodb",
    "ec2",
    "eks",
    "elbv2",
    "events",
    "lambda",
    "pricing",
    "s3",
    "secretsmanager",
    "sqs",
    "stepfunctions",
    "sts",
)
# Wheels carry the sources of their compiled parts, which the router has no use for.
_SOURCES = (".c", ".h", ".pxd", ".pxi", ".pyi", ".pyx")
UV = (sys.executable, "-m", "uv")


class BundleError(Exception):
    """The layer could not be built."""


@dataclass(frozen=True)
class Target:
    """Where the code will run. `platform` is one of uv's names, or None for this machine."""

    python: str
    platform: str | None


LAMBDA = Target("3.14", "aarch64-manylinux_2_34")
HOST = Target(f"{sys.version_info.major}.{sys.version_info.minor}", None)


@dataclass(frozen=True)
class Bundle:
    code: Path
    layer: Path


def build(settings: Settings, target: Target, directory: Path) -> Bundle:
    """The same inputs give the same bytes, so a deploy with no change updates no function."""
    directory.mkdir(parents=True, exist_ok=True)
    bundle = Bundle(directory / "code.zip", directory / "layer.zip")
    compiler = _interpreter(target)
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        code, layer = Path(scratch, "code"), Path(scratch, "layer")
        _copy_package("inferfleet_lambdas", code)
        (code / SETTINGS_FILE).write_text(settings.model_dump_json(exclude_unset=True), encoding="utf-8")
        bundle.code.unlink(missing_ok=True)
        _pack(code, bundle.code, compiler)
        if settings.router.enabled and not settings.router.image:
            _add_router(Path(scratch, "data", ROUTER_FOLDER), _router_target(settings, target))
            _pack(Path(scratch, "data"), bundle.code, None)
        _copy_package("inferfleet", layer / "python")
        shutil.copyfile(_libraries(target, compiler), bundle.layer)
        _pack(layer, bundle.layer, compiler)
    return bundle


def pins(libraries: Iterable[str] = LIBRARIES) -> list[str]:
    """Pins the libraries and their dependencies at the installed versions, which the tests ran with."""
    versions: dict[str, str] = {}
    pending = list(libraries)
    while pending:
        name = canonicalize_name(pending.pop())
        if name not in versions:
            versions[name] = importlib.metadata.version(name)
            needs = map(Requirement, importlib.metadata.requires(name) or [])
            pending += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return sorted(f"{name}=={version}" for name, version in versions.items())


def _cached(name: str, wanted: list[str], target: Target, detail: object, pack: Callable[[Path, Path], object]) -> Path:
    """A file that `pack` makes from a folder whose `python` has the wanted libraries."""
    machine = target.platform or sysconfig.get_platform()
    key = hashlib.sha256(repr((wanted, target.python, machine, detail)).encode()).hexdigest()
    cached = downloads.cache() / "layers" / f"{key[:16]}.{name}"
    if cached.exists():
        return cached
    cached.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
        root, archive = Path(scratch, "layer"), Path(scratch, name)
        packages = root / "python"
        options = ["--python", sys.executable, "--python-version", target.python, "--only-binary", ":all:"]
        if target.platform:
            options += ["--python-platform", target.platform]
        _run(*UV, "pip", "install", "--quiet", "--link-mode", "copy", "--target", str(packages), *options, *wanted)
        _prune(packages)
        pack(root, archive)
        # The rename is atomic, so two synths at once both see a whole file.
        archive.replace(cached)
    return cached


def _libraries(target: Target, compiler: str) -> Path:
    return _cached("zip", pins(), target, SERVICES, lambda root, out: _pack(root, out, compiler))


def _router_target(settings: Settings, functions: Target) -> Target:
    """Where the functions are built to run on this machine, so is the router."""
    machine = {"amd64": "x86_64", "arm64": "aarch64"}[settings.router.architecture]
    return Target(shipping.PYTHON, f"{machine}-manylinux_2_34") if functions.platform else functions


def _add_router(folder: Path, target: Target) -> None:
    def pack(root: Path, out: Path) -> None:
        packages = root / "python"
        needed = (path for path in packages.rglob("*") if path.is_file() and path.suffix not in _SOURCES)
        out.write_bytes(shipping.archive({path.relative_to(packages).as_posix(): path.read_bytes() for path in needed}))

    libraries = _cached("tar.xz", pins(shipping.LIBRARIES), target, _SOURCES, pack)
    for files in shipping.parts(libraries.read_bytes()):
        content = hashlib.sha256(b"".join(name.encode() + data for name, data in files.items())).hexdigest()
        (part := folder / f"router-{content[:16]}").mkdir(parents=True)
        for name, data in files.items():
            (part / name).write_bytes(data)


def _prune(packages: Path) -> None:
    for service in packages.glob("boto*/data/*"):
        if service.is_dir() and service.name not in SERVICES:
            shutil.rmtree(service)
    # Scripts name the local interpreter and RECORD holds their hashes, so both would make builds differ.
    shutil.rmtree(packages / "bin", ignore_errors=True)
    for record in packages.glob("*.dist-info/RECORD"):
        record.unlink()


def _interpreter(target: Target) -> str:
    """A Python of the target's version to compile with. Without bytecode, a cold start takes over twice as long."""
    if target.python == HOST.python:
        return sys.executable
    found = subprocess.run([*UV, "python", "find", "--system", f"cpython{target.python}"], capture_output=True)
    try:
        return found.stdout.decode().strip() or str(downloads.python(target.python, partial(print, file=sys.stderr)))
    except downloads.InstallError as error:
        raise BundleError(
            f"{error}\nThe functions are compiled with it, so put Python {target.python} on PATH."
        ) from None


def _copy_package(name: str, parent: Path) -> None:
    source = str(importlib.resources.files(name))
    shutil.copytree(source, parent / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))


def _pack(root: Path, archive: Path, compiler: str | None) -> None:
    if compiler:
        # Python must trust the bytecode, because a zip keeps no exact times and Lambda's folders are read-only.
        _run(compiler, "-m", "compileall", "-q", "--invalidation-mode", "unchecked-hash", "-s", str(root), str(root))
    with zipfile.ZipFile(archive, "a") as out:
        for file in sorted(path for path in root.rglob("*") if path.is_file()):
            entry = zipfile.ZipInfo(file.relative_to(root).as_posix())
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            out.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)


def _run(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise BundleError(f"could not bundle the functions:\n{(done.stdout + done.stderr).strip()}")
