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
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from platformdirs import user_cache_path

from inferfleet.model.api.settings import Settings
from inferfleet.model.resources import SETTINGS_FILE

LIBRARIES = ("aws-lambda-powertools", "boto3", "fastjsonschema", "prometheus-client", "pydantic", "urllib3")
# botocore describes some 400 services. A client for one that is not named here cannot be made in a function.
SERVICES = (
    "cloudwatch",
    "dynamodb",
    "ec2",
    "eks",
    "events",
    "lambda",
    "pricing",
    "s3",
    "secretsmanager",
    "sqs",
    "stepfunctions",
    "sts",
)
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
        _copy_package("inferfleet", layer / "python")
        shutil.copyfile(_libraries(target, compiler), bundle.layer)
        _pack(layer, bundle.layer, compiler)
    return bundle


def pins() -> list[str]:
    """Pins the libraries and their dependencies at the installed versions, which the tests ran with."""
    versions: dict[str, str] = {}
    pending = list(LIBRARIES)
    while pending:
        name = canonicalize_name(pending.pop())
        if name not in versions:
            versions[name] = importlib.metadata.version(name)
            needs = map(Requirement, importlib.metadata.requires(name) or [])
            pending += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return sorted(f"{name}=={version}" for name, version in versions.items())


def _libraries(target: Target, compiler: str | None) -> Path:
    wanted = pins()
    machine = target.platform or sysconfig.get_platform()
    key = hashlib.sha256(repr((wanted, target.python, machine, SERVICES, bool(compiler))).encode()).hexdigest()
    cached = user_cache_path("inferfleet") / "layers" / f"{key[:16]}.zip"
    if cached.exists():
        return cached
    cached.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
        root, archive = Path(scratch, "layer"), Path(scratch, "layer.zip")
        packages = root / "python"
        options = ["--python", sys.executable, "--python-version", target.python, "--only-binary", ":all:"]
        if target.platform:
            options += ["--python-platform", target.platform]
        _run(*UV, "pip", "install", "--quiet", "--link-mode", "copy", "--target", str(packages), *options, *wanted)
        _prune(packages)
        _pack(root, archive, compiler)
        # The rename is atomic, so two synths at once both see a whole file.
        archive.replace(cached)
    return cached


def _prune(packages: Path) -> None:
    for service in packages.glob("boto*/data/*"):
        if service.is_dir() and service.name not in SERVICES:
            shutil.rmtree(service)
    # Scripts name the local interpreter and RECORD holds their hashes, so both would make builds differ.
    shutil.rmtree(packages / "bin", ignore_errors=True)
    for record in packages.glob("*.dist-info/RECORD"):
        record.unlink()


def _interpreter(target: Target) -> str | None:
    """Finds a Python of the target's version to compile with. Without one, the bundle has no bytecode."""
    if target.python == HOST.python:
        return sys.executable
    found = subprocess.run([*UV, "python", "find", "--system", f"cpython{target.python}"], capture_output=True)
    return found.stdout.decode().strip() if found.returncode == 0 else None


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
