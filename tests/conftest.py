"""Decides which tests share a worker and in what order they start, and stops the sandbox that the workers share."""

import gc

import pytest

from inferfleet_sandbox import control

# Each group runs on one worker, so that its sandbox or its synthesized templates are made once. The longest are first.
GROUPS = {
    "engine": ("tests/e2e/engine/",),
    "router": ("tests/e2e/router/",),
    "faults": ("tests/e2e/faults/",),
    "capacity": ("tests/e2e/capacity/",),
    "synth": tuple(f"tests/infra/test_{name}.py" for name in ("templates", "bundle", "settings", "emulator")),
    "varied": ("tests/e2e/varied/",),
    "upgrade": ("tests/upgrade/",),
    "sandbox": ("tests/sandbox/",),
}
STANDARD = "tests/e2e/standard/"


def _place(item):
    """Returns the test's rank in the queue and its group. A test with no group goes to whichever worker is free."""
    for rank, (group, prefixes) in enumerate(GROUPS.items()):
        if item.nodeid.startswith(prefixes):
            return rank, group
    file = item.nodeid.partition("::")[0]
    if file.startswith(("tests/infra/", "tests/simulation/")) or item.get_closest_marker("browser"):
        return len(GROUPS), file
    if not file.startswith(STANDARD):
        return len(GROUPS) + 2, file
    # The stories that need the sandbox to themselves run while the other workers have unit tests to do.
    return (len(GROUPS) + 1, "alone") if item.get_closest_marker("alone") else (len(GROUPS) + 3, None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: _place(item)[0])
        for item in items:
            if group := _place(item)[1]:
                item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    # Imports and AWS's service models make millions of lasting objects, which every full collection would visit.
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_sessionfinish(session):
    if not hasattr(session.config, "workerinput"):
        control.down(session.config._tmp_path_factory.getbasetemp() / "standard")
