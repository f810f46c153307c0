"""Whether the shared volume claim can be mounted by pods on many nodes."""

from inferfleet.decide.cluster.doctor import Read
from inferfleet.model.api.doctor import CheckResult, failed, passed


def shared_claim(read: Read, name: str, namespace: str) -> CheckResult:
    claim, key = read(f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}"), f"{namespace}/{name}"
    if claim is None:
        return failed(f"there is no claim {key}", "create it, or take `model_claim` out of the settings")
    if not {"ReadOnlyMany", "ReadWriteMany"} & set(claim["spec"].get("accessModes", [])):
        return failed(f"only one node can mount {key}", "use a ReadOnlyMany or ReadWriteMany volume, such as EFS")
    if (phase := claim.get("status", {}).get("phase")) != "Bound":
        return failed(f"{key} is {phase}", f"kubectl -n {namespace} describe pvc {name} says why")
    return passed(f"{key} is bound")
