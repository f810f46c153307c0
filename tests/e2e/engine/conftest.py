"""One cluster whose vLLM pods run the real server, on weights from the hub."""

import pytest

from inferfleet_sandbox import control
from tests.e2e.harness import US, Fleet


@pytest.fixture(scope="package")
def fleet(tmp_path_factory):
    directory = tmp_path_factory.mktemp("vllm")
    control.up(directory, [US], engine="vllm")
    yield Fleet(directory)
    control.down(directory)
