"""The Secrets and ConfigMaps that pods name, and a kubelet's words for one that is missing."""

import base64
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from inferfleet.model.base import Json
from inferfleet.model.kinds import CONFIG_MAP, SECRET
from inferfleet_sandbox.plan import LOOPBACK, Site
from inferfleet_sandbox.standins.api import Api, Mirror


class MissingError(Exception):
    pass


def expand(text: str, env: Mapping[str, str]) -> str:
    """Kubernetes' `$(NAME)`, which `$$` escapes."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda found: "$" if found[1] is None else env.get(found[1], found[0]), text)


def _field(pod: Json, path: str) -> str:
    section, _, name = path.partition(".")
    name, _, key = name.removesuffix("']").partition("['")
    return str(pod[section].get(name, {}).get(key, "") if key else pod[section].get(name, ""))


def is_account_volume(volume: Json) -> bool:
    return bool(volume["name"].startswith("kube-api-access-"))


class References:
    def __init__(self, api: Api, site: Site) -> None:
        self._api, self._site = api, site
        self._secrets = Mirror(api, SECRET)
        self._maps = Mirror(api, CONFIG_MAP)
        self.mirrors = [self._secrets, self._maps]

    def on_change(self, listener: Callable[[str], None]) -> None:
        """The listener is given the namespace."""
        for mirror in self.mirrors:
            mirror.listeners.append(lambda key, _old, _new: listener(key[0]))

    def environment(self, pod: Json, container: Json) -> dict[str, str]:
        namespace = pod["metadata"]["namespace"]
        env: dict[str, str] = {}
        for source in container.get("envFrom", []):
            for field, secret in (("secretRef", True), ("configMapRef", False)):
                if field in source:
                    data = self._data(namespace, source[field], secret)
                    env |= {source.get("prefix", "") + key: v.decode(errors="replace") for key, v in data.items()}
        for variable in container.get("env", []):
            if "valueFrom" not in variable:
                env[variable["name"]] = expand(variable.get("value", ""), env)
            elif selector := variable["valueFrom"].get("fieldRef"):
                env[variable["name"]] = _field(pod, selector["fieldPath"])
            for field, secret in (("secretKeyRef", True), ("configMapKeyRef", False)):
                if reference := variable.get("valueFrom", {}).get(field):
                    data, key = self._data(namespace, reference, secret), reference["key"]
                    if key in data:
                        env[variable["name"]] = data[key].decode(errors="replace")
                    elif not reference.get("optional"):
                        kind = "Secret" if secret else "ConfigMap"
                        raise MissingError(f"couldn't find key {key} in {kind} {namespace}/{reference['name']}")
        return env

    def mount(self, namespace: str, volume: Json) -> dict[str, bytes]:
        """The files that Secrets and ConfigMaps put in the volume."""
        files: dict[str, bytes] = {}
        # The service account's volume names a ConfigMap that no controller publishes here.
        if is_account_volume(volume):
            return files
        for source in volume.get("projected", {}).get("sources", [volume]):
            for field, secret in (("secret", True), ("configMap", False)):
                if reference := source.get(field):
                    data = self._data(namespace, {"name": reference.get("secretName")} | reference, secret)
                    for item in reference.get("items") or [{"key": key, "path": key} for key in data]:
                        if item["key"] in data:
                            files[item["path"]] = data[item["key"]]
                        elif not reference.get("optional"):
                            kind = "secret" if secret else "config"
                            raise MissingError(f"references non-existent {kind} key: {item['key']}")
        return files

    async def project_account(self, pod: Json, folder: Path) -> dict[str, str]:
        """Fills the service account's volume, and returns the variables that lead to the API."""
        account = (
            f"/api/v1/namespaces/{pod['metadata']['namespace']}/serviceaccounts/{pod['spec']['serviceAccountName']}"
        )
        _, issued = await self._api.call("POST", f"{account}/token", {"spec": {"expirationSeconds": 30 * 86400}})
        (folder / "token").write_text(issued.get("status", {}).get("token", ""))
        (folder / "ca.crt").write_text(self._site.certificates.authority)
        # Pods go through the same proxy as the functions, so that a fault of the API cuts them off too.
        return {"KUBERNETES_SERVICE_HOST": LOOPBACK, "KUBERNETES_SERVICE_PORT": str(self._site.proxy_port)}

    def _data(self, namespace: str, reference: Json, secret: bool) -> dict[str, bytes]:
        name = reference.get("name", "")
        found = (self._secrets if secret else self._maps).objects.get((namespace, name))
        if found is None:
            if reference.get("optional"):
                return {}
            raise MissingError(f'{"secret" if secret else "configmap"} "{name}" not found')
        encoded = found.get("data" if secret else "binaryData", {})
        decoded = {key: base64.b64decode(value) for key, value in encoded.items()}
        return decoded if secret else decoded | {key: text.encode() for key, text in found.get("data", {}).items()}
