import pytest

from inferfleet_sandbox.engine import MODEL
from tests.e2e.contract import SPEC, Contract

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


class TestRealVllm(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def engine(cls, fleet):
        endpoint = fleet.endpoint(model_source=MODEL, **SPEC).write(rollout={"builtin_checks": {"skip": "all"}})
        endpoint.reaches("HEALTHY", 600)
        yield endpoint
        endpoint.write(desired_state="deleted").is_gone()
