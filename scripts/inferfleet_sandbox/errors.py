"""The sandbox's one error."""

from collections.abc import Iterator
from contextlib import contextmanager

from inferfleet_stacks.downloads import InstallError


class SandboxError(Exception):
    """The sandbox could not do what was asked. The message is written for the person who asked."""


@contextmanager
def installing() -> Iterator[None]:
    try:
        yield
    except InstallError as error:
        raise SandboxError(str(error)) from error
