import pytest

from tests.simulation.product import simulated


@pytest.fixture(autouse=True)
def _simulated():
    with simulated():
        yield
