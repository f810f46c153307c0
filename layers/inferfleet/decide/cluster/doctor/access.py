"""Whether a function reaches the cluster, is known to it, and may do its work."""

from collections import defaultdict

from inferfleet.decide.cluster.rbac import cluster_access
from inferfleet.model.api.doctor import CheckResult, ClusterFunction, failed, passed
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.resources import Resources

SHOWN = 6


def rbac_fix(cluster: str) -> str:
    return f"inferfleet cluster rbac --cluster {cluster} | kubectl apply -f -"


def unreachable(settings: Settings, cluster_id: str, why: str) -> CheckResult:
    cluster, region = settings.clusters[cluster_id], settings.region_of(cluster_id)
    if "cannot describe" in why:
        fix = f"check that {region} has an active EKS cluster named {cluster.name}, and that the function reaches EKS"
    elif "certificate" in why and cluster.certificate_authority:
        fix = "update the cluster's `certificate_authority` in the settings, and deploy"
    elif cluster.vpc:
        fix = f"admit {cluster.vpc.security_group_id} on port 443 of the cluster's security group"
    else:
        fix = "if the API is private or admits only listed addresses, give the cluster a `vpc` in the settings"
    return failed(why, fix)


def identity(settings: Settings, cluster_id: str, function: ClusterFunction, groups: list[str] | None) -> CheckResult:
    """`groups` is None if the API refused the token."""
    resources, cluster, region = Resources(settings), settings.clusters[cluster_id], settings.region_of(cluster_id)
    group = resources.kubernetes_group(function)
    if groups is not None and group in groups:
        return passed(f"the cluster knows it as {group}")
    role = resources.arn("iam", f"role/{resources.cluster_role(cluster_id, function)}", cluster_id)
    entry = f"--region {region} --cluster-name {cluster.name} --principal-arn {role} --kubernetes-groups {group}"
    if groups is not None:
        return failed(f"its role is not in the group {group}", f"aws eks update-access-entry {entry}")
    return failed(
        "the cluster refuses its role",
        f"aws eks create-access-entry {entry} (first delete an entry that is older than the role; "
        "the authentication mode must be API or API_AND_CONFIG_MAP)",
    )


def needs(settings: Settings, cluster_id: str, function: ClusterFunction) -> list[Json]:
    """Each right that `cluster rbac` gives the function, as an access review's `resourceAttributes`."""
    objects, group = cluster_access(settings, cluster_id), Resources(settings).kubernetes_group(function)
    rules = {
        (one["kind"], one["metadata"].get("namespace"), one["metadata"]["name"]): one["rules"]
        for one in objects
        if "rules" in one
    }
    rights: list[Json] = []
    for binding in objects:
        if not any(subject["name"] == group for subject in binding.get("subjects", [])):
            continue
        role, namespace = binding["roleRef"], binding["metadata"].get("namespace")
        rights += [
            {
                "namespace": namespace or "",
                "verb": verb,
                "group": api_group,
                "resource": resource.partition("/")[0],
                "subresource": resource.partition("/")[2],
                "name": name,
            }
            for rule in rules[role["kind"], namespace if role["kind"] == "Role" else None, role["name"]]
            for api_group in rule["apiGroups"]
            for resource in rule["resources"]
            for verb in rule["verbs"]
            for name in rule.get("resourceNames", [""])
        ]
    return rights


def rights(cluster: str, asked: int, denied: list[Json]) -> CheckResult:
    if not denied:
        return passed(f"it has all {asked} rights")
    verbs: dict[str, dict[str, None]] = defaultdict(dict)
    for right in denied:
        what = "/".join(filter(None, (right["resource"], right["subresource"])))
        verbs[f"{what} in {right['namespace']}" if right["namespace"] else what][right["verb"]] = None
    lines = [f"{', '.join(lacking)} {what}" for what, lacking in verbs.items()]
    more = f"; and {len(lines) - SHOWN} more" if len(lines) > SHOWN else ""
    return failed(f"it may not {'; '.join(lines[:SHOWN])}{more}", rbac_fix(cluster))
