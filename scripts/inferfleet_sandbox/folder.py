"""Where a sandbox keeps its files."""

import shutil
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path

from inferfleet_sandbox.errors import SandboxError

SOCKETS_PREFIX = "inferfleet-"


@dataclass(frozen=True)
class Folder:
    root: Path

    @property
    def marker(self) -> Path:
        return self.root / ".inferfleet-sandbox"

    @property
    def description(self) -> Path:
        return self.root / "sandbox.json"

    @property
    def settings(self) -> Path:
        return self.root / "settings.json"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def clusters(self) -> Path:
        return self.root / "clusters"

    @property
    def aws(self) -> Path:
        return self.root / "aws"

    @property
    def run(self) -> Path:
        """What means nothing once the sandbox has stopped."""
        return self.root / "run"

    @property
    def plan(self) -> Path:
        return self.run / "plan.json"

    def volumes(self, cluster: str) -> Path:
        return self.run / "volumes" / cluster

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def milestone(self, name: str) -> Path:
        """A file that one of the sandbox's processes creates to say how far it has come."""
        return self.run / f"{name}.reached"

    def ask(self, cluster: str, purpose: str, line: str) -> str:
        """Sends a line to one of a cluster's sockets, and returns the line that comes back."""
        with socket.socket(socket.AF_UNIX) as peer:
            peer.settimeout(30)
            peer.connect(str(self.socket(cluster, purpose)))
            peer.sendall(f"{line}\n".encode())
            with peer.makefile() as stream:
                if not (answer := stream.readline()):
                    raise ConnectionResetError("no answer")
        return answer

    def socket(self, cluster: str, purpose: str) -> Path:
        return (self.run / "sockets").readlink() / f"{cluster}.{purpose}"

    def claim(self) -> None:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            if not self.marker.exists() and any(self.root.iterdir()):
                raise SandboxError(f"{self.root} is not empty and is not a sandbox's; choose another directory")
            self.marker.touch()
        except OSError as error:
            raise SandboxError(f"cannot use {self.root} for a sandbox: {error.strerror}") from error

    def reset(self) -> None:
        """Clear out an earlier sandbox, and keep whatever else was put beside it."""
        self.release()
        for path in (self.logs, self.clusters, self.aws, self.run):
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir(mode=0o700)
        # A socket's path holds about 100 bytes, which the root or TMPDIR alone may exceed.
        short = tempfile.gettempdir() if len(tempfile.gettempdir()) < 40 else "/tmp"
        (self.run / "sockets").symlink_to(tempfile.mkdtemp(prefix=SOCKETS_PREFIX, dir=short))

    def release(self) -> None:
        self.description.unlink(missing_ok=True)
        link = self.run / "sockets"
        if link.is_symlink() and link.readlink().name.startswith(SOCKETS_PREFIX):
            shutil.rmtree(link.readlink(), ignore_errors=True)
        shutil.rmtree(self.run, ignore_errors=True)
