"""A network namespace in which pod addresses are local, so that a real gateway can dial them."""

import shutil
import socket
import subprocess
import sys
from collections.abc import Sequence
from ipaddress import IPv4Network

from inferfleet_sandbox.errors import SandboxError

POD_RANGE = IPv4Network("10.128.0.0/9")


def command(argv: Sequence[str]) -> list[str]:
    """`argv`, wrapped to run in a new namespace. There is no network inside, so download everything first."""
    # `ip` is often in a folder that is only on root's PATH.
    ip = shutil.which("ip") or shutil.which("ip", path="/usr/sbin:/sbin") or "ip"
    script = f'"$0" link set lo up && "$0" route add local {POD_RANGE} dev lo && exec "$@"'
    # Inside, root's folders seem to be a stranger's, so the CDK cannot trust a cache under them and must do without.
    uncached = ["env", "JSII_RUNTIME_PACKAGE_CACHE=disabled"]
    return ["unshare", "--map-root-user", "--net", *uncached, "sh", "-c", script, ip, *argv]


def available() -> bool:
    """Whether this system lets an ordinary user make such a namespace."""
    check = [sys.executable, "-c", "from inferfleet_sandbox.namespace import require; require()"]
    try:
        return subprocess.run(command(check), capture_output=True, check=False).returncode == 0
    except FileNotFoundError:
        return False


def require() -> None:
    how = "run the command through `python -m inferfleet_sandbox.isolated`"
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SandboxError(f"Traefik dials pod addresses, so it runs only in a network namespace with just lo; {how}")
    try:
        socket.create_server((str(POD_RANGE[1]), 0)).close()
    except OSError:
        raise SandboxError(f"{POD_RANGE} is not routed to lo in this namespace; {how}") from None
