"""The sandbox as `inferfleet sandbox up` makes it. INFERFLEET_SANDBOX names one that is up already.

All workers share it. The first to need it starts it, and `tests/conftest.py` stops it when the run ends.
"""

import contextlib
import fcntl
import os
from pathlib import Path

import pytest

from tests.e2e.harness import Fleet, start


@contextlib.contextmanager
def locked(path, kind=fcntl.LOCK_EX):
    with path.open("w") as file:
        fcntl.flock(file, kind)
        yield


@pytest.fixture(scope="session")
def shared(request, tmp_path_factory):
    """The temporary folder of the whole run, which holds each worker's own."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if hasattr(request.config, "workerinput") else own


@pytest.fixture(scope="session")
def standard(shared):
    if running := os.environ.get("INFERFLEET_SANDBOX"):
        return Fleet(Path(running))
    with locked(shared / "start.lock"):
        if not (shared / "standard" / "sandbox.json").exists():
            start(shared / "standard")
    return Fleet(shared / "standard")


@pytest.fixture
def fleet(standard, shared, request):
    kind = fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH
    with contextlib.ExitStack() as held:
        # A story that waits to be alone holds the first lock meanwhile, so that no further story starts before it.
        with locked(shared / "turn.lock"):
            held.enter_context(locked(shared / "stories.lock", kind))
        yield standard
        standard.clean_up()
