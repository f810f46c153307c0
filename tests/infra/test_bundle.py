import json
import platform
import re
import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest

from inferfleet.model.api.settings import Settings
from inferfleet.model.resources import ROUTER_FOLDER
from inferfleet.router import shipping, table
from inferfleet_stacks import bundle, downloads
from tests.infra.rig import VARIANTS, Apps

SETTINGS = Settings.model_validate(VARIANTS["sample"])
IMPORT_EVERYTHING = """
import importlib, pkgutil, sys
sys.path[:0] = sys.argv[1:3]
import boto3, inferfleet.flows, inferfleet_lambdas
for package in inferfleet_lambdas, inferfleet.flows:
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
for handler in sys.argv[4].split():
    assert callable(sys.modules["inferfleet_lambdas." + handler].handler)
for service in sys.argv[3].split():
    boto3.client(service, "us-east-1", aws_access_key_id="test", aws_secret_access_key="test")
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory: pytest.TempPathFactory) -> bundle.Bundle:
    return bundle.build(SETTINGS, bundle.HOST, tmp_path_factory.mktemp("bundle"))


def test_the_layer_alone_satisfies_the_handlers(built: bundle.Bundle, apps: Apps, tmp_path: Path) -> None:
    code, layer = tmp_path / "code", tmp_path / "layer"
    zipfile.ZipFile(built.code).extractall(code)
    zipfile.ZipFile(built.layer).extractall(layer)
    functions = [function for stack in apps["sample"].stacks.values() for function in stack.all("Lambda::Function")]
    handlers = " ".join(function["Handler"].split(".")[1] for function in functions)
    arguments = [str(code), str(layer / "python"), " ".join(bundle.SERVICES), handlers]
    env = {"LAMBDA_TASK_ROOT": str(code), "AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    env |= {"HOME": str(tmp_path), "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    done = subprocess.run(
        [sys.executable, "-I", "-S", "-c", IMPORT_EVERYTHING, *arguments], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_layer_describes_every_service_that_the_functions_name() -> None:
    root = Path(__file__).parents[2]
    files = [*root.glob("lambdas/**/*.py"), *root.glob("layers/inferfleet/*/**/*.py")]
    text = "".join(file.read_text() for file in files if "client" not in file.parts)
    named = set(re.findall(r'\b(?:_?clients?|aws)\((?:[\w.()]+, )?"([a-z0-9-]+)"', text))
    assert {"elbv2", "dynamodb"} <= named <= set(bundle.SERVICES)


def test_the_code_carries_only_the_settings_that_were_written(built: bundle.Bundle) -> None:
    written = json.loads(zipfile.ZipFile(built.code).read("settings.json"))
    assert Settings.model_validate(written) == SETTINGS
    assert "timings" not in written


def test_the_layer_is_pinned_pruned_and_compiled(built: bundle.Bundle) -> None:
    names = zipfile.ZipFile(built.layer).namelist()
    assert f"python/botocore-{version('botocore')}.dist-info/METADATA" in names
    assert not any(name.startswith(("python/botocore/data/rds/", "python/aws_cdk", "python/rich")) for name in names)
    for package in ("inferfleet", "boto3"):
        assert f"python/{package}/__pycache__/__init__.{sys.implementation.cache_tag}.pyc" in names


def test_a_second_build_gives_the_same_bytes(built: bundle.Bundle, tmp_path: Path) -> None:
    again = bundle.build(SETTINGS, bundle.HOST, tmp_path)
    assert again.code.read_bytes() == built.code.read_bytes()
    assert again.layer.read_bytes() == built.layer.read_bytes()


def test_the_layer_for_aws_holds_only_arm_binaries(apps: Apps) -> None:
    (layer,) = apps["sample"].control.all("Lambda::LayerVersion")
    names = zipfile.ZipFile(apps["sample"].path / "bundle.main" / "layer.zip").namelist()
    binaries = [name for name in names if name.endswith(".so")]
    assert layer["CompatibleArchitectures"] == ["arm64"]
    assert binaries
    assert all(name.endswith(".cpython-314-aarch64-linux-gnu.so") for name in binaries)
    assert {f"python/{one}/__pycache__/__init__.cpython-314.pyc" for one in ("inferfleet", "boto3")} <= set(names)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the sample's router is built for amd64")
def test_the_router_for_aws_starts_on_its_images_python(apps: Apps, tmp_path: Path) -> None:
    mounted, code = tmp_path / "program", zipfile.ZipFile(apps["sample"].path / "bundle.main" / "code.zip")
    mounted.mkdir()
    for file in (one for one in code.infolist() if one.filename.startswith(f"{ROUTER_FOLDER}/")):
        assert file.file_size < 1 << 20
        (mounted / Path(file.filename).name).write_bytes(code.read(file))
    command = [downloads.python(shipping.PYTHON), "-I", "-S", mounted / shipping.BOOT_FILE, tmp_path / "scratch"]
    done = subprocess.run(command, env={}, capture_output=True, text=True)
    # It has imported all that it needs by the time that it looks for its settings.
    assert done.stderr.splitlines()[-1] == f"KeyError: '{table.CONFIG_VARIABLE}'", done.stderr
