import inspect

import pytest
import uvloop

from tests.unit.router.rig import Region


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs a test that is a coroutine. If it asks for `region`, that is up meanwhile."""
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}

    async def run():
        async with arguments["region"]:
            await pyfuncitem.obj(**arguments)

    uvloop.run(run())
    return True


@pytest.fixture
def region():
    return Region()
