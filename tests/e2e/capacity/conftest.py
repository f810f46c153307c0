"""A sandbox of their own for the stories that count GPUs or take nodes away."""

import pytest

from inferfleet_sandbox.remote import until
from tests.e2e.harness import ALL, AP, EU, sandbox

OVERRIDES = {
    "timings": {"sweep_seconds": 6, "inventory_seconds": 5, "failover_seconds": 3},
    "clusters": {EU: {"tags": {"residency": "eu"}}, AP: {"tags": {"tier": "small"}, "gpu_limit": 24}},
}


@pytest.fixture(scope="package")
def counted(tmp_path_factory):
    with sandbox(tmp_path_factory.mktemp("capacity"), ALL, overrides=OVERRIDES) as fleet:
        yield fleet


@pytest.fixture
def fleet(counted):
    yield counted
    names = counted.clean_up()
    until(lambda: not any(map(counted.get, names)))
