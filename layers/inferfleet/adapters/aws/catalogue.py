"""A region's catalogue, from EC2 and the Pricing API."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from statistics import fmean
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from inferfleet.adapters.aws.clients import error_code, paginated
from inferfleet.adapters.log import log_error
from inferfleet.model.api.settings import Prices
from inferfleet.model.base import Json
from inferfleet.model.regions import partition_of
from inferfleet.model.state.catalogue import Catalogue, Part, Refresh
from inferfleet.model.state.inventory import COMPUTE_CAPABILITY, Accelerator, Machine

LIFETIME_SECONDS: dict[Part, float] = {"machines": 86400, "zones": 86400, "on_demand": 86400, "spot": 3600}
RETRY_SECONDS = 600
_FAMILIES = ("g", "p", "inf", "trn")
_ACCELERATED = [{"Name": "instance-type", "Values": [f"{family}*" for family in _FAMILIES]}]
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
# EC2 lists 512 GiB for each Trainium2 device, several times what it has.
_LARGEST_NEURON_MIB = 256 << 10


def _due(catalogue: Catalogue, part: Part, now: float) -> bool:
    askable = bool(catalogue.machines) or part not in ("zones", "spot")
    return askable and now >= catalogue.refreshes.get(part, Refresh()).due


def is_due(catalogue: Catalogue, now: float) -> bool:
    return any(_due(catalogue, part, now) for part in LIFETIME_SECONDS)


def refresh(
    known: Catalogue | None, ec2: Any, pricing: Any, region: str, overrides: Mapping[str, Prices], now: float
) -> Catalogue:
    """Reads the parts that are due. If none is, the result equals `known` and need not be stored.

    `pricing` is None where there are no list prices. Those, and prices in another currency, stay unknown.
    """
    catalogue = (known or Catalogue()).model_copy(update={"overrides": dict(overrides)})
    in_dollars = partition_of(region).bills_in_dollars
    readers: dict[Part, Callable[[], object]] = {
        "machines": lambda: _machines(ec2),
        "zones": lambda: _zones(ec2, sorted(catalogue.machines)),
        "on_demand": lambda: catalogue.on_demand | _on_demand(pricing, region) if pricing else {},
        "spot": lambda: catalogue.spot | _spot(ec2, sorted(catalogue.machines), now) if in_dollars else {},
    }
    for part, read in readers.items():
        last = catalogue.refreshes.get(part, Refresh())
        if not _due(catalogue, part, now):
            continue
        update: Json = {}
        try:
            update[part] = read()
            last = Refresh(due=now + LIFETIME_SECONDS[part], at=now)
        except (ClientError, BotoCoreError, KeyError, ValueError) as error:
            log_error("could not refresh the catalogue", error, part=part)
            cause = error_code(error) if isinstance(error, ClientError) else type(error).__name__
            last = Refresh(due=now + RETRY_SECONDS, at=last.at, error=cause)
        catalogue = catalogue.model_copy(update=update | {"refreshes": catalogue.refreshes | {part: last}})
    return catalogue


def _machines(ec2: Any) -> dict[str, Machine]:
    found = paginated(ec2, "describe_instance_types", "InstanceTypes", Filters=_ACCELERATED)
    return {one["InstanceType"]: machine for one in found if (machine := _machine(one))}


def _machine(described: Json) -> Machine | None:
    nvidia = [gpu for gpu in described.get("GpuInfo", {}).get("Gpus", []) if gpu.get("Manufacturer") == "NVIDIA"]
    devices = nvidia or described.get("NeuronInfo", {}).get("NeuronDevices", [])
    # A slice of a GPU has a count of 0.
    if not devices or not devices[0].get("Count"):
        return None
    accelerator: Accelerator = "nvidia" if nvidia else "neuron"
    name = re.sub(r"\s+", "-", devices[0].get("Name", "").lower())
    memory = devices[0].get("MemoryInfo", {}).get("SizeInMiB") or None
    return Machine(
        accelerator=accelerator,
        gpus=devices[0]["Count"],
        gpu_name=name or None,
        gpu_mib=None if memory and not nvidia and memory > _LARGEST_NEURON_MIB else memory,
        compute_capability=COMPUTE_CAPABILITY.get(name),
        architecture="arm64" if "arm64" in described["ProcessorInfo"]["SupportedArchitectures"] else "amd64",
        cpus=described["VCpuInfo"]["DefaultVCpus"],
        ram_mib=described["MemoryInfo"]["SizeInMiB"],
    )


def _zones(ec2: Any, types: list[str]) -> dict[str, list[str]]:
    zones = defaultdict(set)
    arguments = {"LocationType": "availability-zone", "Filters": [{"Name": "instance-type", "Values": types}]}
    for offering in paginated(ec2, "describe_instance_type_offerings", "InstanceTypeOfferings", **arguments):
        zones[offering["InstanceType"]].add(offering["Location"])
    if not zones:
        # An empty answer would make every pool look unable to launch anything, so it counts as a failed read.
        raise ValueError("no offerings for types that the region has")
    return {name: sorted(places) for name, places in zones.items()}


def _on_demand(pricing: Any, region: str) -> dict[str, float]:
    wanted = _PLAIN_LINUX | {"regionCode": region}
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in wanted.items()]
    prices = {}
    for text in paginated(pricing, "get_products", "PriceList", ServiceCode="AmazonEC2", Filters=filters):
        product = json.loads(text)
        name = product["product"]["attributes"].get("instanceType", "")
        for term in product.get("terms", {}).get("OnDemand", {}).values():
            for dimension in term["priceDimensions"].values():
                price = float(dimension["pricePerUnit"].get("USD", 0))
                if name.startswith(_FAMILIES) and 0 < price < math.inf:
                    prices[name] = price
    return prices


def _spot(ec2: Any, types: list[str], now: float) -> dict[str, float]:
    """Returns each type's mean price over the zones, since the zone that has capacity is often not the cheapest."""
    arguments = {
        "InstanceTypes": types,
        "ProductDescriptions": ["Linux/UNIX", "Linux/UNIX (Amazon VPC)"],
        "StartTime": datetime.fromtimestamp(now, UTC),
    }
    history = paginated(ec2, "describe_spot_price_history", "SpotPriceHistory", **arguments)
    latest: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for entry in sorted(history, key=lambda entry: entry["Timestamp"]):
        if 0 < (price := float(entry["SpotPrice"])) < math.inf:
            latest[entry["InstanceType"]][entry["AvailabilityZone"]] = price
    return {name: round(fmean(zones.values()), 4) for name, zones in latest.items()}
