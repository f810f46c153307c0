"""The real programs that the sandbox runs, from conda-forge."""

from collections.abc import Callable
from pathlib import Path

from inferfleet_sandbox.errors import installing
from inferfleet_stacks.downloads import from_conda

CORE = ("etcd", "kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "nodejs 24.*")
TRAEFIK = ("traefik >=3.7,<4",)


@installing()
def ensure(progress: Callable[[str], None] = lambda _: None) -> Path:
    """A folder with etcd, the Kubernetes control plane, kubectl, node and npm."""
    return from_conda(CORE, progress)


@installing()
def traefik(progress: Callable[[str], None] = lambda _: None) -> Path:
    """The Traefik program. It is apart from the rest because most sandboxes never run it."""
    return from_conda(TRAEFIK, progress) / "traefik"
