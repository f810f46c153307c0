import functools
import json
import marshal
import os

import pytest
from botocore.loaders import JSONFileLoader

from inferfleet_sandbox.aws.environment import without_profiles


@pytest.fixture(scope="session", autouse=True)
def service_models_are_read_once():
    """Each boto3 session would read and parse AWS's service models again, which is most of a small test's time."""
    read = JSONFileLoader().load_file
    # botocore and moto change the models that they load, so each gets its own copy.
    dumped = functools.cache(lambda path: marshal.dumps(json.loads(json.dumps(read(path)))))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(JSONFileLoader, "load_file", lambda _, path: marshal.loads(dumped(path)))
        yield


@pytest.fixture(autouse=True)
def no_real_account(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    dummy = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
    # moto would otherwise make a thousand machine images for each region that a test touches.
    dummy["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"
    for name, value in (without_profiles() | dummy).items():
        monkeypatch.setenv(name, value)
