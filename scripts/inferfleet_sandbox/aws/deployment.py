"""Synthesizes the stacks and deploys them on the emulator, in a fraction of the time that the CDK CLI takes."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet_sandbox import programs
from inferfleet_sandbox.errors import SandboxError

MODEL_BUCKET = "sandbox-models"
PATIENCE_SECONDS = 120
SOURCE_FOLDERS = ("layers", "lambdas", "stacks", "scripts")
NO_RECORDS: Json = {"Records": []}
WARM_UPS: dict[str, Json] = {
    "intake": NO_RECORDS,
    "observe": NO_RECORDS,
    "announce": NO_RECORDS,
    "reconcile": NO_RECORDS,
    "step": dict.fromkeys(("endpoint", "rollout", "execution", "token"), "-"),
    "survey": {},
    "pin": {"endpoint": "-", "request": {"source": "s3://-", "files": [], "refresh": None}},
    "operate": {"prune": "-", "regions": [], "rowless": False},
    "resync": {"once": True},
}


def synthesize(settings: Settings, directory: Path) -> Path:
    """Returns the cloud assembly's folder."""
    return _synthesize(settings.model_dump_json(exclude_unset=True), directory, {})


def synthesize_from(tree: Path, settings: Json, directory: Path) -> Path:
    """Synthesizes another source tree, such as an earlier release. The settings must be ones that it knows."""
    python_path = os.pathsep.join(str(tree.absolute() / folder) for folder in SOURCE_FOLDERS)
    return _synthesize(json.dumps(settings), directory, {"PYTHONPATH": python_path})


def _synthesize(settings: str, directory: Path, env: dict[str, str]) -> Path:
    assembly = directory.absolute() / "cdk.out"
    shutil.rmtree(assembly, ignore_errors=True)
    done = subprocess.run(
        [sys.executable, "-m", "inferfleet_sandbox.aws.synth", str(assembly)],
        input=settings,
        env={**os.environ, **env, "PATH": f"{programs.ensure()}{os.pathsep}{os.environ.get('PATH', os.defpath)}"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SandboxError(f"could not synthesize the stacks:\n{done.stderr.strip()}")
    return assembly


def deploy(assembly: Path, env: dict[str, str], only: Collection[str] = ()) -> None:
    """Creates or updates every stack, or those named in `only`.

    On return their schedules have fired and each of their functions has an idle worker.
    """
    clients = Clients(env)
    stacks = [stack for stack in _stacks(assembly) if not only or stack.name in only]
    if unknown := set(only) - {stack.name for stack in stacks}:
        raise SandboxError(f"there is no stack {', '.join(sorted(unknown))}")
    _wait("the emulator to listen", lambda: _listening(env["AWS_ENDPOINT_URL"]))
    for stack in stacks:
        _publish_assets(stack, clients)
        _apply(stack, clients)
    with ThreadPoolExecutor(len(stacks) * len(WARM_UPS)) as pool:
        # Schedules first: they keep a worker busy, so warming then leaves a spare one.
        for stack in stacks:
            _fire_schedules(stack, clients)
        functions = [(stack, function) for stack in stacks for function in stack.of_type("AWS::Lambda::Function")]
        for warming in [pool.submit(_warm, stack, function, clients) for stack, function in functions]:
            warming.result()


def create_model_bucket(env: dict[str, str]) -> None:
    region = env["AWS_DEFAULT_REGION"]
    s3 = Clients(env)("s3", region)
    _create_bucket(s3, MODEL_BUCKET, region)
    s3.put_bucket_versioning(Bucket=MODEL_BUCKET, VersioningConfiguration={"Status": "Enabled"})


def _create_bucket(s3: Any, bucket: str, region: str) -> None:
    where = {"CreateBucketConfiguration": {"LocationConstraint": region}}
    s3.create_bucket(Bucket=bucket, **({} if region == "us-east-1" else where))


class Clients:
    """boto3 clients that reach the emulator whatever this process's environment and profiles say."""

    def __init__(self, env: dict[str, str]) -> None:
        # Slow to import, and most users of this package never deploy.
        import botocore.config
        import botocore.session

        self._endpoint = env["AWS_ENDPOINT_URL"]
        self._session = botocore.session.Session(
            session_vars={
                "profile": (None, None, None, None),
                "config_file": (None, None, os.devnull, None),
                "credentials_file": (None, None, os.devnull, None),
            }
        )
        self._session.set_credentials(
            env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"], env.get("AWS_SESSION_TOKEN")
        )
        self._config = botocore.config.Config(
            proxies={},
            defaults_mode="legacy",
            read_timeout=PATIENCE_SECONDS,
            retries={"total_max_attempts": 1},
            s3={"addressing_style": "path"},
        )
        self._made: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()

    def __call__(self, service: str, region: str) -> Any:
        with self._lock:
            if (service, region) not in self._made:
                self._made[service, region] = self._session.create_client(
                    service, region, endpoint_url=self._endpoint, config=self._config
                )
            return self._made[service, region]


@dataclass(frozen=True)
class _Stack:
    name: str
    region: str
    template: Json
    assets: Path

    def of_type(self, kind: str) -> list[Json]:
        return [resource["Properties"] for resource in self.template["Resources"].values() if resource["Type"] == kind]


def _stacks(assembly: Path) -> list[_Stack]:
    artifacts = json.loads((assembly / "manifest.json").read_bytes())["artifacts"]
    return [
        _Stack(
            name,
            region=artifact["environment"].rpartition("/")[2],
            template=json.loads((assembly / artifact["properties"]["templateFile"]).read_bytes()),
            assets=assembly / artifacts[f"{name}.assets"]["properties"]["file"],
        )
        for name, artifact in artifacts.items()
        if artifact["type"] == "aws:cloudformation:stack"
    ]


def _publish_assets(stack: _Stack, clients: Clients) -> None:
    s3 = clients("s3", stack.region)
    for asset in json.loads(stack.assets.read_bytes())["files"].values():
        for destination in asset["destinations"].values():
            bucket, key = destination["bucketName"], destination["objectKey"]
            try:
                present = s3.list_objects_v2(Bucket=bucket, Prefix=key)["KeyCount"]
            except s3.exceptions.NoSuchBucket:
                present = False
                _create_bucket(s3, bucket, stack.region)
            if not present:
                s3.put_object(Bucket=bucket, Key=key, Body=(stack.assets.parent / asset["source"]["path"]).read_bytes())


def _apply(stack: _Stack, clients: Clients) -> None:
    cloudformation = clients("cloudformation", stack.region)
    # Beside the bucket, all that the templates want of `cdk bootstrap` is its version.
    parameter = stack.template["Parameters"]["BootstrapVersion"]["Default"]
    clients("ssm", stack.region).put_parameter(Name=parameter, Value="30", Type="String", Overwrite=True)

    def status() -> str | None:
        stacks = cloudformation.describe_stacks()["Stacks"]
        return next((found["StackStatus"] for found in stacks if found["StackName"] == stack.name), None)

    def create(**request: Any) -> None:
        """As with `cdk deploy --import-existing-resources`, what an earlier stack left is taken back."""
        made = cloudformation.create_change_set(
            ChangeSetName="install", ChangeSetType="CREATE", ImportExistingResources=True, **request
        )
        if (described := cloudformation.describe_change_set(ChangeSetName=made["Id"]))["Status"] == "FAILED":
            raise SandboxError(f"could not deploy {stack.name}: {described['StatusReason']}")
        cloudformation.execute_change_set(ChangeSetName=made["Id"])

    submit = cloudformation.update_stack if status() not in (None, "DELETE_COMPLETE") else create
    try:
        submit(StackName=stack.name, TemplateBody=json.dumps(stack.template), Capabilities=["CAPABILITY_NAMED_IAM"])
    except cloudformation.exceptions.ClientError as error:
        if "No updates" in str(error):
            return
        raise SandboxError(f"could not deploy {stack.name}: {error}") from error
    _wait(f"{stack.name} to deploy", lambda: not str(status()).endswith("IN_PROGRESS"))
    if status() not in ("CREATE_COMPLETE", "UPDATE_COMPLETE", "IMPORT_COMPLETE"):
        events = cloudformation.describe_stack_events(StackName=stack.name)["StackEvents"]
        causes = {event.get("ResourceStatusReason", "") for event in events if "FAILED" in event["ResourceStatus"]}
        raise SandboxError(f"could not deploy {stack.name}: {'; '.join(sorted(causes))}")


def _fire_schedules(stack: _Stack, clients: Clients) -> None:
    """A rule first fires one whole period after it is made."""
    for rule in stack.of_type("AWS::Events::Rule"):
        for target in rule["Targets"] if "ScheduleExpression" in rule else []:
            function = stack.template["Resources"][target["Arn"]["Fn::GetAtt"][0]]["Properties"]
            clients("lambda", stack.region).invoke(
                FunctionName=function["FunctionName"], InvocationType="Event", Payload=target["Input"]
            )


def _warm(stack: _Stack, function: Json, clients: Clients) -> None:
    name, event = function["FunctionName"], WARM_UPS[function["Handler"].split(".")[-2]]
    answer = clients("lambda", stack.region).invoke(FunctionName=name, Payload=json.dumps(event))
    if "FunctionError" in answer:
        error = json.load(answer["Payload"])
        trace = "".join(error.get("stackTrace", []))
        raise SandboxError(f"{name} in {stack.region} failed: {error['errorType']}: {error['errorMessage']}\n{trace}")


def _listening(url: str) -> bool:
    address = urlsplit(url)
    with socket.socket() as probe:
        return probe.connect_ex((address.hostname, address.port)) == 0


def _wait(what: str, ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not ready():
        if time.monotonic() > deadline:
            raise SandboxError(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.05)
