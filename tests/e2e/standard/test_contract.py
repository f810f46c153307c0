import pytest

from tests.e2e.contract import SPEC, Contract
from tests.e2e.harness import Fleet


class TestTheStandIn(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def engine(cls, standard):
        own = Fleet(standard.directory)
        endpoint = own.endpoint(**SPEC).write(rollout={"builtin_checks": {"skip": "all"}})
        endpoint.reaches("HEALTHY")
        yield endpoint
        own.clean_up()

    @pytest.fixture(autouse=True)
    def _no_story_disturbs_it(self, fleet):
        pass
