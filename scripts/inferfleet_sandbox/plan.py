"""Everything that is decided before a process starts: ports, credentials and settings."""

import base64
import os
import re
import secrets
import socket
from collections.abc import Mapping, Sequence
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from inferfleet.model.api.settings import Settings
from inferfleet.model.base import REGION, Json, problems
from inferfleet_sandbox import namespace
from inferfleet_sandbox.aws.environment import ACCOUNT
from inferfleet_sandbox.certificates import Certificates, issue
from inferfleet_sandbox.errors import SandboxError
from inferfleet_sandbox.folder import Folder

LOOPBACK = "127.0.0.1"
MAX_GPUS = 8000
PRICES = {
    "g4dn.xlarge": 0.526,
    "g4dn.12xlarge": 3.912,
    "g4dn.metal": 7.824,
    "g5.xlarge": 1.006,
    "g5.12xlarge": 5.672,
    "g5.48xlarge": 16.288,
    "p5.4xlarge": 6.88,
    "p5.48xlarge": 55.04,
    "inf2.48xlarge": 12.981,
}
HANDLERS = ("reconcile", "survey")


class Site(BaseModel):
    """One cluster."""

    id: str
    region: str
    files: Path
    pod_range: IPv4Network
    certificates: Certificates
    admin_token: str
    api_port: int
    proxy_port: int
    """Where inferfleet reaches the API, and where faults are made."""
    gateway_port: int
    tunnel_port: int

    @property
    def api_url(self) -> str:
        return f"https://{LOOPBACK}:{self.api_port}"

    @property
    def gateway_url(self) -> str:
        return f"http://{LOOPBACK}:{self.gateway_port}"

    @property
    def kubeconfig(self) -> Path:
        return self.files / "kubeconfig"

    @property
    def audit_log(self) -> Path:
        return self.files / "audit.log"

    @property
    def certificate_file(self) -> Path:
        return self.files / "server.crt"

    @property
    def key_file(self) -> Path:
        return self.files / "server.key"


class Plan(BaseModel):
    folder: Folder
    settings: Settings
    sites: dict[str, Site]
    """By id."""
    gpus: int
    traefik: bool
    engine: Path | None = None
    """Where real vLLM is installed, if pods are to run it."""
    crds: Path | None
    aws_port: int
    etcd_port: int
    etcd_peer_port: int
    token_port: int

    @classmethod
    def read(cls, directory: str) -> Self:
        return cls.model_validate_json(Folder(Path(directory)).plan.read_bytes())


def draw_up(folder: Folder, regions: Sequence[str], gpus: int, overrides: Mapping[str, Any], traefik: bool) -> Plan:
    if not 0 <= gpus <= MAX_GPUS:
        raise SandboxError(f"the number of GPUs must be from 0 to {MAX_GPUS}")
    crds = Path(named).resolve() if (named := os.environ.get("INFERFLEET_CRDS")) else None
    if crds and not crds.is_dir():
        raise SandboxError(f"INFERFLEET_CRDS names {crds}, which is not a folder")
    if traefik:
        namespace.require()
        if not crds:
            raise SandboxError("Traefik needs the official Gateway API schemas; name their folder in INFERFLEET_CRDS")
    pod_ranges = namespace.POD_RANGE.subnets(new_prefix=16)
    sites = {
        cluster: Site(
            id=cluster,
            region=region,
            files=folder.clusters / cluster,
            pod_range=pod_range,
            certificates=issue(cluster),
            admin_token=secrets.token_hex(16),
            api_port=_reserve_port(),
            proxy_port=_reserve_port(),
            gateway_port=_reserve_port(),
            tunnel_port=_reserve_port(),
        )
        for (cluster, region), pod_range in zip(_regions_by_id(regions).items(), pod_ranges, strict=False)
    }
    return Plan(
        folder=folder,
        settings=_settings(sites, overrides),
        sites=sites,
        gpus=gpus,
        traefik=traefik,
        crds=crds,
        aws_port=_reserve_port(),
        etcd_port=_reserve_port(),
        etcd_peer_port=_reserve_port(),
        token_port=_reserve_port(),
    )


def _regions_by_id(names: Sequence[str]) -> dict[str, str]:
    """A cluster's id is its region, with or without a suffix: us-east-1 or us-east-1-green."""
    ids = {}
    for name in names:
        if not (found := re.fullmatch(rf"(?P<region>{REGION})(-[-a-z0-9]+)?", name.strip().lower())):
            raise SandboxError(f"region {name!r} must be an AWS region, such as us-east-1")
        ids[found[0]] = found["region"]
    if not ids or len(ids) < len(names):
        raise SandboxError("name at least one region, and each cluster once")
    return ids


def _settings(sites: Mapping[str, Site], overrides: Mapping[str, Any]) -> Settings:
    defaults = {
        "installation": "sandbox",
        "account": ACCOUNT,
        "home_region": next(iter(sites.values())).region,
        "allowed_namespaces": ["gco-inference", "team-b"],
        "allowed_service_accounts": ["model-reader"],
        "clusters": {
            site.id: {
                "name": f"sandbox-{site.id}",
                **({} if site.id == site.region else {"region": site.region}),
                "model_claim": "models",
                "access_entry": False,
                "prices": _prices(index),
                "endpoint": f"https://{LOOPBACK}:{site.proxy_port}",
                "certificate_authority": base64.b64encode(site.certificates.authority.encode()).decode(),
                "gateways": [{"name": "inference", "namespace": "gateway", "controller": "generic"}],
            }
            for index, site in enumerate(sites.values())
        },
        "weights": {"allowed_buckets": ["sandbox-models"], "max_model_size": "8Gi"},
        "allowed_queues": [
            f"arn:aws:sqs:{region}:{ACCOUNT}:*" for region in dict.fromkeys(one.region for one in sites.values())
        ],
        "timings": {
            "sweep_seconds": 5,
            "drain_seconds": 0.5,
            "pre_stop_seconds": 1,
            "grace_seconds": 3,
            "hold_seconds": 2,
            "bake_seconds": 1,
            "scrape_seconds": 0.5,
            "inventory_seconds": 10,
            "spot_wait_seconds": 2,
            "failover_seconds": 5,
        },
    }
    try:
        settings = Settings.model_validate(_merged(defaults, overrides))
    except ValidationError as invalid:
        raise SandboxError("invalid settings: " + "; ".join(problems(invalid))) from None
    written = settings.model_dump()
    if {id: settings.region_of(id) for id in settings.clusters} != {id: site.region for id, site in sites.items()}:
        raise SandboxError(f"the settings' clusters must be the sandbox's regions: {', '.join(sites)}")
    for site in sites.values():
        for gateway in written["clusters"][site.id]["gateways"]:
            gateway["url"] = gateway["url"] or site.gateway_url
    return Settings.model_validate(written)


def _prices(index: int) -> Json:
    """Each cluster is a tenth dearer than the one before, and spot costs 40%."""
    dearer = 1 + index / 10
    return {
        name: {"on_demand": round(usd * dearer, 3), "spot": round(usd * dearer * 0.4, 3)}
        for name, usd in PRICES.items()
    }


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Json:
    merged = dict(base)
    for key, value in changes.items():
        both_maps = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merged(base[key], value) if both_maps else value
    return merged


def _reserve_port() -> int:
    """A free port, left in TIME_WAIT: for a minute the kernel offers it to no one, yet a server may ask for it."""
    with socket.create_server((LOOPBACK, 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return int(server.getsockname()[1])
