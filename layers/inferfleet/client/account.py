"""Drafts an installation's settings from the EKS clusters that an account has. It only reads."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError
from pydantic import TypeAdapter, ValidationError

from inferfleet.adapters.aws.clients import client, paginated
from inferfleet.client.errors import InferfleetError
from inferfleet.model.api.settings import LONGEST_ID, Settings
from inferfleet.model.base import Json, Region, problems

USABLE = ("ACTIVE", "UPDATING")
# Lambda accepts at most this many subnets for a function.
MOST_SUBNETS = 16
Choose = Callable[[str, list[str]], list[str]]


@dataclass(frozen=True)
class Draft:
    settings: Json
    notes: list[str]
    """What was left out or could not be seen, and what the user has to do."""


def _clusters(eks: Any) -> list[Json] | str:
    """Returns the region's clusters, or the reason why they could not be listed."""
    try:
        return [eks.describe_cluster(name=name)["cluster"] for name in paginated(eks, "list_clusters", "clusters")]
    except (BotoCoreError, ClientError) as error:
        return str(error)


def _has_karpenter(eks: Any, cluster: Json) -> bool:
    """AWS's API cannot see into a cluster, so this looks for the tag or pod identity that Karpenter's guide creates."""
    if "karpenter.sh/discovery" in (cluster.get("tags") or {}):
        return True
    try:
        identities = paginated(eks, "list_pod_identity_associations", "associations", clusterName=cluster["name"])
        return any(identity["serviceAccount"] == "karpenter" for identity in identities)
    except (BotoCoreError, ClientError):
        return False


def _with_a_way_out(ec2: Any, network: Json) -> list[str]:
    """Returns the subnets with a route out. An internet gateway does not count: functions have no public address."""
    tables = paginated(
        ec2, "describe_route_tables", "RouteTables", Filters=[{"Name": "vpc-id", "Values": [network["vpcId"]]}]
    )
    leads_out = {
        "main" if association.get("Main") else association.get("SubnetId"): any(
            route.get("DestinationCidrBlock") == "0.0.0.0/0"
            and route.get("State") != "blackhole"
            and not route.get("GatewayId", "").startswith("igw-")
            for route in table["Routes"]
        )
        for table in tables
        for association in table["Associations"]
    }
    return [subnet for subnet in network["subnetIds"] if leads_out.get(subnet, leads_out.get("main"))]


def _vpc(session: boto3.Session, region: str, network: Json, note: Callable[[str], None]) -> Json:
    try:
        subnets = _with_a_way_out(client(session, "ec2", region), network)
        if not subnets:
            note("none of its subnets has a NAT route, which its functions need; add one, or name others in `vpc`")
    except (BotoCoreError, ClientError) as error:
        subnets = []
        note(f"check that the subnets in `vpc` have a NAT route; their routes could not be read: {error}")
    if not network.get("endpointPrivateAccess"):
        note("its API admits only listed addresses; add those of the subnets' NAT to publicAccessCidrs")
    # The cluster's own security group admits its members, so functions in it reach the API.
    group = network.get("clusterSecurityGroupId") or next(iter(network.get("securityGroupIds", [])), None)
    return {"subnet_ids": (subnets or network["subnetIds"])[:MOST_SUBNETS], "security_group_id": group}


def _entry(session: boto3.Session, region: str, cluster: Json, note: Callable[[str], None]) -> Json:
    entry: Json = {"name": cluster["name"], "nodes": "managed"}
    if cluster.get("computeConfig", {}).get("enabled"):
        entry["nodes"] = "auto-mode"
    elif _has_karpenter(client(session, "eks", region), cluster):
        entry["nodes"] = "karpenter"
    else:
        note("taken to have managed node groups; if Karpenter launches its GPU nodes, set `nodes` to karpenter")
    network = cluster["resourcesVpcConfig"]
    if not network.get("endpointPublicAccess", True) or "0.0.0.0/0" not in (
        network.get("publicAccessCidrs") or ["0.0.0.0/0"]
    ):
        entry["vpc"] = _vpc(session, region, network, note)
    if cluster.get("accessConfig", {}).get("authenticationMode", "CONFIG_MAP") == "CONFIG_MAP":
        entry["access_entry"] = False
        note(
            "its authentication mode takes no access entries. Map the functions' roles in aws-auth; or run `aws eks "
            f"update-cluster-config --region {region} --name {cluster['name']} --access-config "
            "authenticationMode=API_AND_CONFIG_MAP`, which cannot be undone, and take `access_entry` out"
        )
    return entry


def _find(session: boto3.Session, regions: Sequence[str], home: str, notes: list[str]) -> dict[str, dict[str, Json]]:
    """Returns clusters by region and name. An unreadable region is an error only if it was asked for."""
    enabled = regions or sorted(one["RegionName"] for one in client(session, "ec2", home).describe_regions()["Regions"])
    # boto3's clients may be shared between threads, but a session must make them in one.
    services = {region: client(session, "eks", region) for region in enabled}
    with ThreadPoolExecutor(16) as pool:
        answers = dict(zip(services, pool.map(_clusters, services.values()), strict=True))
    found: dict[str, dict[str, Json]] = {}
    for region, answer in answers.items():
        if isinstance(answer, str):
            if regions:
                raise InferfleetError(f"cannot look for clusters in {region}: {answer}")
            notes.append(f"{region}: not searched: {answer}")
            continue
        for cluster in answer:
            if cluster["status"] in USABLE:
                found.setdefault(region, {})[cluster["name"]] = cluster
            else:
                notes.append(f"{region}: {cluster['name']} is left out, since it is {cluster['status']}")
    if not found:
        where = ", ".join(regions) or "any enabled region"
        raise InferfleetError("\n".join([f"there is no active EKS cluster in {where}", *notes]))
    return found


def _chosen(
    found: Mapping[str, Mapping[str, Json]], names: Sequence[str], choose: Choose | None
) -> list[tuple[str, Json]]:
    """Each with its region."""
    known = {form for region, there in found.items() for name in there for form in (name, f"{region}={name}")}
    if unknown := [name for name in names if name not in known]:
        listed = ", ".join(sorted(form for form in known if "=" in form))
        raise InferfleetError(f"there is no active cluster {', '.join(unknown)}; there are {listed}")
    chosen, open_choices = [], []
    for region, there in found.items():
        exact = [name.partition("=")[2] for name in names if name.startswith(f"{region}=")]
        if not (picked := exact or [name for name in names if name in there]):
            picked = choose(region, sorted(there)) if choose and len(there) > 1 else sorted(there)
            if len(there) > 1 and choose is None:
                open_choices.append(f"{region} has {', '.join(picked)}; name each to use with --cluster {region}=NAME")
        chosen += [(region, there[name]) for name in dict.fromkeys(picked)]
    if open_choices:
        raise InferfleetError("\n".join(open_choices))
    return chosen


def _id_of(region: str, name: str, taken: Collection[str]) -> str:
    """A region's first cluster is named after it, and each further one after the end of its own name too."""
    last = re.findall(r"[a-z0-9]+", name.lower())[-1]
    ids = [region, f"{region}-{last}"[:LONGEST_ID], *(f"{region}-{number}" for number in range(2, len(taken) + 3))]
    return next(id for id in ids if id not in taken)


def _region(name: str) -> str:
    try:
        return TypeAdapter[str](Region).validate_python(name)
    except ValidationError as invalid:
        raise InferfleetError(f"{name} {problems(invalid)[0]}") from None


def draft_settings(
    installation: str = "main",
    *,
    home_region: str | None = None,
    regions: Sequence[str] = (),
    clusters: Sequence[str] = (),
    namespaces: Sequence[str] = (),
    gateway: Mapping[str, Any] | None = None,
    choose: Choose | None = None,
    session: boto3.Session | None = None,
) -> Draft:
    """Searches `regions`, or all that are enabled.

    Of a region's clusters, `clusters` names those to use, as `NAME` or `REGION=NAME`, or else `choose` is asked.
    """
    session, regions = session or boto3.Session(), [_region(region) for region in regions]
    if not (home := home_region or session.region_name or next(iter(regions), None)):
        raise InferfleetError("no AWS region is set; give the installation's home region with --home-region")
    home, notes = _region(home), list[str]()
    settings: Json = {
        "installation": installation,
        "account": client(session, "sts", home).get_caller_identity()["Account"],
        "home_region": home,
        "allowed_namespaces": list(namespaces) or Settings.model_fields["allowed_namespaces"].default[:],
        "router": True,
        "clusters": {},
    }
    for region, cluster in _chosen(_find(session, regions, home, notes), clusters, choose):
        remarks: list[str] = []
        entry = _entry(session, region, cluster, remarks.append)
        id = _id_of(region, cluster["name"], settings["clusters"])
        entry |= {} if id == region else {"region": region}
        settings["clusters"][id] = entry | ({"gateways": [dict(gateway)]} if gateway else {})
        notes += [f"{region}: {cluster['name']}: {remark}" for remark in remarks]
    if gateway:
        notes.append("give each gateway its `url`, so that endpoints' URLs and the other regions' routers lead to it")
    else:
        notes.append("no gateway is named, so the router has only a Service; add `gateways` to expose it")
    try:
        Settings.model_validate(settings)
    except ValidationError as invalid:
        raise InferfleetError("\n".join(problems(invalid))) from None
    return Draft(settings, notes)
