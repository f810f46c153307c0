"""Runs app.py and the emulator as their users do, and reads what they produce."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from inferfleet.model.base import Json
from inferfleet_sandbox import aws
from inferfleet_sandbox.aws.deployment import Clients
from inferfleet_sandbox.aws.environment import without_profiles

T = TypeVar("T")
ROOT = Path(__file__).parents[2]
HOME, AWAY = "111122223333", "444455556666"
KEY = f"arn:aws:kms:us-east-1:{HOME}:key/1234abcd-12ab-34cd-56ef-1234567890ab"
AWAY_ID = "the-longest-id-of-twenty"
WORKSPACE = "ws-12345678-abcd-1234-abcd-123456789012"
TOPICS = [f"arn:aws:sns:us-east-1:{HOME}:{name}" for name in ("pager", "chat")]
GATEWAY = {"name": "inference", "namespace": "gateway", "controller": "alb"}


def _existing(name: str) -> Json:
    return {
        "name": name,
        "stream_arn": f"arn:aws:dynamodb:us-east-1:{HOME}:table/{name}/stream/2026-01-01T00:00:00.000",
    }


VARIANTS: dict[str, Json] = {
    "sample": json.loads((ROOT / "cdk.json").read_bytes())["context"]["inferfleet"],
    # Every option that changes a template, and the longest names.
    "options": {
        "installation": "sixteen-letters1",
        "account": HOME,
        "home_region": "us-east-1",
        "endpoints_table": _existing("their-items"),
        "state_table": _existing("their-state"),
        "allowed_alarm_prefixes": ["serving-"],
        "allowed_prometheus_urls": [
            f"https://aps-workspaces.eu-west-1.amazonaws.com/workspaces/{WORKSPACE}",
            f"https://vpce-0a-b1.aps-workspaces.us-west-2.vpce.amazonaws.com/workspaces/{WORKSPACE}/",
            "https://prometheus.example.com",
        ],
        "weights": {"allowed_buckets": ["models"], "kms_key_arns": [KEY]},
        "timings": {"sweep_seconds": 600},
        "alarm_topics": TOPICS,
        "router": {"image": "example.com/router:1"},
        "domain": "api.example.com",
        "permissions_boundary": "company/workloads",
        "tags": {"team": "ML platform", "cost-centre": 4711},
        "clusters": {
            "eu-west-1": {
                "name": "private",
                "vpc": {"subnet_ids": ["subnet-0123456789abcdef0"], "security_group_id": "sg-0123456789abcdef0"},
                "access_entry": False,
                "endpoint": "https://cluster.example.com",
                "certificate_authority": "Y2E=",
                "gateways": [GATEWAY | {"url": "https://eu.example.com"}],
            },
            "eu-west-1-twenty-four-ch": {
                "name": "second",
                "region": "eu-west-1",
                "gateways": [GATEWAY | {"url": "https://green.example.com"}],
            },
            AWAY_ID: {
                "name": "theirs",
                "region": "ap-northeast-1",
                "account": AWAY,
                "gateways": [GATEWAY | {"url": "http://ap.example.com:8080/"}],
            },
        },
    },
}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


@dataclass(frozen=True)
class Template:
    path: Path
    body: Json

    def resources(self, kind: str) -> dict[str, Json]:
        return {id: found for id, found in self.body["Resources"].items() if found["Type"] == f"AWS::{kind}"}

    def all(self, kind: str) -> list[Json]:
        return [found["Properties"] for found in self.resources(kind).values()]

    def follow(self, reference: Json) -> Json:
        """The properties of the resource that a `Ref` or `Fn::GetAtt` names."""
        return self.body["Resources"][reference.get("Ref") or reference["Fn::GetAtt"][0]]["Properties"]

    def function(self, handler: str) -> Json:
        (found,) = (f for f in self.all("Lambda::Function") if f["Handler"] == f"inferfleet_lambdas.{handler}.handler")
        return found

    def statements(self, handler: str) -> list[Json]:
        role = self.function(handler)["Role"]["Fn::GetAtt"][0]
        policies = [policy for policy in self.all("IAM::Policy") if {"Ref": role} in policy["Roles"]]
        return [statement for policy in policies for statement in policy["PolicyDocument"]["Statement"]]


@dataclass(frozen=True)
class Assembly:
    path: Path
    stacks: dict[str, Template]

    @property
    def control(self) -> Template:
        return next(template for name, template in self.stacks.items() if "-control-" in name)

    def cluster(self, cluster_id: str) -> Template:
        return next(template for name, template in self.stacks.items() if name.endswith(f"-cluster-{cluster_id}"))


class Apps:
    """Runs app.py with no credentials, once per variant of the settings."""

    def __init__(self, node_path: str, directory: Path) -> None:
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        self._env |= {**without_profiles(), "PATH": node_path}
        self._directory = directory
        self._done: dict[str, Assembly] = {}

    def run(self, name: str, settings: object) -> subprocess.CompletedProcess[str]:
        env = {"CDK_OUTDIR": str(self._directory / name), "CDK_CONTEXT_JSON": json.dumps({"inferfleet": settings})}
        return subprocess.run([sys.executable, "app.py"], cwd=ROOT, env=self._env | env, capture_output=True, text=True)

    def __getitem__(self, variant: str) -> Assembly:
        if variant not in self._done:
            done = self.run(variant, VARIANTS[variant])
            assert done.returncode == 0, done.stdout + done.stderr
            files = sorted((self._directory / variant).glob("*.template.json"))
            stacks = {file.name.split(".")[0]: Template(file, json.loads(file.read_bytes())) for file in files}
            self._done[variant] = Assembly(self._directory / variant, stacks)
        return self._done[variant]


@dataclass(frozen=True)
class Emulator:
    process: subprocess.Popen[bytes]
    port: int
    directory: Path
    env: dict[str, str]
    clients: Clients

    def client(self, service: str, region: str = "us-east-1") -> Any:
        return self.clients(service, region)


@contextmanager
def running_emulator(directory: Path) -> Iterator[Emulator]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    argv, env = aws.emulator_command(port, directory)
    with (directory / "emulator.log").open("w") as log:
        process = subprocess.Popen(argv, env=env, stdout=log, stderr=log, start_new_session=True)

    def listening() -> bool:
        assert process.poll() is None, (directory / "emulator.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(listening, 60)
        client_env = aws.client_env(port, "us-east-1")
        yield Emulator(process, port, directory, client_env, Clients(client_env))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def eventually(condition: Callable[[], T], seconds: float = 20) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.01)
    return value
