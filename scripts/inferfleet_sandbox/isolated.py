"""`python -m inferfleet_sandbox.isolated COMMAND...` runs a command in a network namespace that suits Traefik."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from inferfleet_sandbox import aws, namespace, programs
from inferfleet_sandbox.control import DEFAULT_REGIONS
from inferfleet_sandbox.errors import SandboxError
from inferfleet_sandbox.folder import Folder
from inferfleet_sandbox.plan import draw_up


def prepare() -> None:
    """Fetch all that a sandbox would otherwise download as it starts."""
    programs.ensure()
    programs.traefik()
    with tempfile.TemporaryDirectory() as scratch:
        plan = draw_up(Folder(Path(scratch)), DEFAULT_REGIONS[:1], 0, {}, traefik=False)
        aws.synthesize(plan.settings, Path(scratch))


def run(argv: Sequence[str]) -> int:
    """Run a command in a new namespace, and return its exit status."""
    if not namespace.available():
        raise SandboxError("cannot make a network namespace: this needs Linux, unshare, ip and user namespaces")
    prepare()
    with subprocess.Popen(namespace.command(argv)) as child:
        try:
            return child.wait()
        except KeyboardInterrupt:
            # The terminal interrupted the command too, and it needs time to stop its sandbox.
            return child.wait()


if __name__ == "__main__":
    try:
        sys.exit(run(sys.argv[1:]) if sys.argv[1:] else "usage: python -m inferfleet_sandbox.isolated COMMAND...")
    except SandboxError as error:
        sys.exit(str(error))
