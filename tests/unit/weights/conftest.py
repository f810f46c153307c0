import os

import boto3
import pytest

from inferfleet.adapters.aws.sources import Sources, s3_client
from inferfleet.weights import origin
from tests.unit.weights.pods import SMALL, Pod, run
from tests.unit.weights.servers import S3, Hub


@pytest.fixture
def hub():
    server = Hub()
    yield server
    server.cdn.stop()
    server.stop()


@pytest.fixture
def s3():
    server = S3()
    yield server
    server.stop()


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch, hub, s3):
    for name in list(os.environ):
        if name.startswith("AWS_") or name == "HF_TOKEN":
            monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_ENDPOINT_URL": s3.url,
        "HF_ENDPOINT": hub.url,
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(origin, "FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture
def sources(hub):
    return Sources(s3_client(boto3.Session()), hub.url)


@pytest.fixture
def publish(hub):
    def publish(files=SMALL, name="org/model"):
        hub.models[name] = dict(files)
        return Sources(None, hub.url, hub.token).pin(name)

    return publish


@pytest.fixture
def cache(tmp_path):
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


@pytest.fixture
def pod(tmp_path, cache):
    pods = []

    def pod(manifest, cache=cache):
        pods.append(Pod(tmp_path / f"pod-{len(pods)}", cache, manifest))
        return pods[-1]

    yield pod
    for process in (process for pod in pods for process in pod.processes):
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.fixture
def tool(tmp_path, cache):
    return lambda command, *options: run(tmp_path / "report.json", command, "--cache", cache, *options)
