"""A user's own access to a cluster, from their kubeconfig files."""

import base64
import json
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from inferfleet.adapters.aws.eks import Access
from inferfleet.client.errors import InferfleetError
from inferfleet.model.base import Json

_UNSUPPORTED = ("proxy-url", "tls-server-name", "insecure-skip-tls-verify", "as", "as-groups")


@dataclass
class Context:
    file: Path
    name: str
    current: bool
    cluster_name: str
    cluster: Json
    user: Json
    _cached: Access | None = None

    def is_in(self, region: str) -> bool:
        """The AWS CLI and eksctl put the region in a context's name, and EKS puts it in the server's host name."""
        words = f"{self.name} {self.cluster_name} {self.cluster.get('server')}"
        return re.search(rf"(?<![a-z0-9]){re.escape(region)}(?![a-z0-9])", words) is not None

    def is_of(self, cluster: str) -> bool:
        """The AWS CLI names a cluster by its ARN, and eksctl as `NAME.REGION.eksctl.io`."""
        return cluster in re.split(r"[/.@:]", f"{self.name}/{self.cluster_name}")

    def access(self) -> Access:
        if self._cached is None:
            if named := [key for key in _UNSUPPORTED if self.cluster.get(key) or self.user.get(key)]:
                raise self._refusal(f"{', '.join(named)} is not supported")
            if not str(self.cluster.get("server")).startswith("https://"):
                raise self._refusal("its server must be an https:// URL")
            self._cached = Access(self.cluster["server"], self._authority(), self._token())
        return self._cached

    def forget(self) -> None:
        self._cached = None

    def _refusal(self, why: str) -> InferfleetError:
        return InferfleetError(f"{self.file}: context {self.name}: {why}")

    def _authority(self) -> str:
        try:
            if data := self.cluster.get("certificate-authority-data"):
                return base64.b64decode(data).decode()
            return (self.file.parent / str(self.cluster["certificate-authority"])).read_text()
        except (KeyError, ValueError, OSError) as error:
            raise self._refusal("it has no certificate authority that can be read") from error

    def _token(self) -> str:
        if self.user.get("token"):
            return str(self.user["token"])
        if self.user.get("tokenFile"):
            return (self.file.parent / str(self.user["tokenFile"])).read_text().strip()
        if not (plugin := self.user.get("exec")):
            raise self._refusal("its user needs a token or an exec command; client certificates are not supported")
        request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": {"interactive": False}}
        env = {one["name"]: str(one["value"]) for one in plugin.get("env") or []}
        command = str(plugin.get("command"))
        program = self.file.parent.absolute() / command if os.sep in command else command
        try:
            done = subprocess.run(
                [program, *map(str, plugin.get("args") or [])],
                env=os.environ | env | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                check=True,
            )
            return str(json.loads(done.stdout)["status"]["token"])
        except (OSError, subprocess.CalledProcessError, ValueError, KeyError, TypeError) as error:
            raise self._refusal(f"{command} gave no token") from error


def _contexts(file: Path) -> list[Context]:
    # This import is late because the functions' layer holds this package but no YAML library.
    import yaml

    try:
        config = yaml.safe_load(file.read_bytes())
        clusters, users = (
            {one["name"]: dict(one[kind] or {}) for one in config.get(f"{kind}s") or []} for kind in ("cluster", "user")
        )
        return [
            Context(
                file,
                one["name"],
                one["name"] == config.get("current-context"),
                one["context"]["cluster"],
                clusters.get(one["context"]["cluster"], {}),
                users.get(one["context"].get("user"), {}),
            )
            for one in config["contexts"]
        ]
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, ValueError) as error:
        raise InferfleetError(f"{file} is not a kubeconfig") from error


def context_for(files: Sequence[Path], region: str, names: Sequence[str] = (), *cluster: str) -> Context:
    """The context of a cluster, given by its region and its names. It is among `names`, if there are any."""
    known = [context for file in files for context in _contexts(file)]
    listed = ", ".join(context.name for context in known)
    if missing := set(names) - {context.name for context in known}:
        raise InferfleetError(f"there is no context {', '.join(sorted(missing))}; there are {listed}")
    named = [context for context in known if not names or context.name in names]
    there = [context for context in named if context.is_in(region)]
    if not there and len(names) == 1 and not re.search(r"\.eks\.amazonaws\.com", str(named[0].cluster.get("server"))):
        return named[0]
    for name in cluster:
        there = [context for context in there if context.is_of(name)] or there
    if len(there) > 1:
        there = [context for context in there if context.current] or there
    if len(there) != 1:
        raise InferfleetError(f"cannot tell which context is for {region}; choose with --context among {listed}")
    return there[0]
