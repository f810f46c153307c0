"""Unlike clusters with 5 GPUs each: a watched one, one with AWS's load balancer controller, one with no gateway."""

import pytest

from inferfleet_sandbox.remote import until
from tests.e2e.harness import AP, EU, US, sandbox

BALANCERS = [{"name": name, "namespace": "gateway", "controller": "alb", "target_groups": 2} for name in ("one", "two")]
# This cluster's id is not its region.
BLUE = f"{EU}-blue"
CLUSTERS = {
    US: {"keep_watching": True},
    BLUE: {"nodes": "karpenter", "gateways": BALANCERS},
    AP: {"nodes": "managed", "gateways": []},
}


@pytest.fixture(scope="package")
def varied(tmp_path_factory):
    with sandbox(tmp_path_factory.mktemp("varied"), [US, BLUE, AP], 5, overrides={"clusters": CLUSTERS}) as fleet:
        yield fleet


@pytest.fixture
def fleet(varied):
    yield varied
    names = varied.clean_up()
    until(lambda: not any(map(varied.get, names)))
