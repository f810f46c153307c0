"""Two regions with the router.

The first has a further cluster, which is cordoned. The second is behind AWS's load balancer controller, with room for
one endpoint.
"""

import openai
import pytest

from inferfleet_sandbox.remote import until
from tests.e2e.harness import EU, GREEN, US, sandbox

BALANCER = {"name": "inference", "namespace": "gateway", "controller": "alb", "target_groups": 2}


@pytest.fixture(scope="package")
def routed(tmp_path_factory):
    overrides = {"router": True, "clusters": {EU: {"gateways": [BALANCER]}}}
    with sandbox(tmp_path_factory.mktemp("router"), [US, EU, GREEN], 16, overrides=overrides) as fleet:
        fleet.key = fleet.cli("keys", "create", "tests").stdout.strip()
        fleet.cli("cluster", "cordon", GREEN)
        yield fleet


@pytest.fixture
def fleet(routed):
    yield routed
    names = routed.clean_up()
    until(lambda: not any(map(routed.get, names)))


@pytest.fixture
def sdk(fleet):
    def client(region=US, key=None):
        return openai.OpenAI(base_url=f"{fleet.gateway_url(region)}/v1", api_key=key or fleet.key, max_retries=0)

    return client
