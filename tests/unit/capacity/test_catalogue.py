"""The catalogue, from moto's copy of EC2's instance types and from stubs."""

import json
from datetime import UTC, datetime

import boto3
import pytest
from botocore.stub import ANY, Stubber
from moto import mock_aws

from inferfleet.adapters.aws.catalogue import RETRY_SECONDS, refresh
from inferfleet.model.api.settings import Prices
from inferfleet.model.state.catalogue import Catalogue, Refresh
from tests.unit.capacity.clusters import CATALOGUE

REGION, NOW = "us-east-1", 1_800_000_000
PARTS = ("machines", "zones", "on_demand", "spot")


@pytest.fixture
def session(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    return boto3.Session("dummy", "dummy", region_name=REGION)


@pytest.fixture
def stubs(session):
    with Stubber(session.client("ec2")) as ec2, Stubber(session.client("pricing")) as pricing:
        yield ec2, pricing
        ec2.assert_no_pending_responses()
        pricing.assert_no_pending_responses()


def due(*parts):
    later = {part: Refresh(due=NOW + 1, at=1) for part in PARTS if part not in parts}
    return CATALOGUE.model_copy(update={"refreshes": later})


def refreshed(known, stubs, overrides=None, now=NOW):
    return refresh(known, stubs[0].client, stubs[1].client, REGION, overrides or {}, now)


def product(name, **price):
    terms = {"OnDemand": {"t": {"priceDimensions": {"d": {"unit": "Hrs", "pricePerUnit": price}}}}}
    return json.dumps({"product": {"attributes": {"instanceType": name}}, "terms": terms})


def test_instance_facts_and_offerings(session):
    known = Catalogue(refreshes={"on_demand": Refresh(due=NOW + 1), "spot": Refresh(due=NOW + 1)})
    with mock_aws():
        found = refresh(known, session.client("ec2"), None, REGION, {}, NOW)
    machines = found.machines
    assert machines["g5.12xlarge"] == CATALOGUE.machines["g5.12xlarge"]
    assert machines["g5g.xlarge"] == CATALOGUE.machines["g5g.xlarge"]
    assert machines["g7e.2xlarge"].compute_capability == 12
    assert (machines["inf2.48xlarge"].accelerator, machines["inf2.48xlarge"].gpus) == ("neuron", 12)
    assert machines["trn2.48xlarge"].gpu_mib is None
    assert not {"g6f.large", "m5.large"} & machines.keys()
    assert "us-east-1a" in found.zones["g5.xlarge"]
    assert found.refreshes["zones"] == Refresh(due=NOW + 86400, at=NOW)
    assert Catalogue.model_validate_json(found.model_dump_json()) == found


def test_offerings_are_by_zone(stubs):
    offerings = [{"InstanceType": "g5.xlarge", "Location": zone} for zone in ("b", "a")]
    asked = {"LocationType": "availability-zone", "Filters": ANY}
    stubs[0].add_response("describe_instance_type_offerings", {"InstanceTypeOfferings": offerings}, asked)
    assert refreshed(due("zones"), stubs).zones == {"g5.xlarge": ["a", "b"]}


def test_no_offerings_at_all_is_not_believed(stubs):
    stubs[0].add_response("describe_instance_type_offerings", {"InstanceTypeOfferings": []})
    assert refreshed(due("zones"), stubs).zones == CATALOGUE.zones


def test_list_prices_are_paged_and_zero_is_no_price(stubs):
    stubs[1].add_response("get_products", {"PriceList": [product("g5.xlarge", USD="1.006")], "NextToken": "more"})
    rest = [product("p5e.48xlarge", USD="0.000"), product("g6.xlarge", CNY="9"), product("m5.large", USD="0.1")]
    stubs[1].add_response("get_products", {"PriceList": rest})
    assert refreshed(due("on_demand"), stubs).on_demand == CATALOGUE.on_demand | {"g5.xlarge": 1.006}


def test_the_spot_price_is_the_mean_of_each_zones_latest(stubs):
    history = [
        {
            "InstanceType": "g5.xlarge",
            "AvailabilityZone": zone,
            "SpotPrice": price,
            "Timestamp": datetime(2026, 1, day, tzinfo=UTC),
        }
        for zone, price, day in [("a", "0.3", 2), ("a", "9", 1), ("b", "0.5", 1)]
    ]
    stubs[0].add_response("describe_spot_price_history", {"SpotPriceHistory": history, "NextToken": ""})
    assert refreshed(due("spot"), stubs).price("g5.xlarge", "spot") == 0.4


def test_failures_leave_what_was_known_and_are_retried_later(stubs):
    for operation in ("describe_instance_types", "describe_instance_type_offerings", "describe_spot_price_history"):
        stubs[0].add_client_error(operation, "UnauthorizedOperation")
    stubs[1].add_response("get_products", {"PriceList": ["{not json"]})
    found = refreshed(CATALOGUE, stubs)
    assert found.model_copy(update={"refreshes": {}}) == CATALOGUE
    assert found.refreshes["spot"] == Refresh(due=NOW + RETRY_SECONDS, error="UnauthorizedOperation")
    assert refreshed(found, stubs, now=NOW + RETRY_SECONDS - 1) == found


def test_one_failure_does_not_stop_the_other_parts(stubs):
    stubs[0].add_client_error("describe_instance_types")
    stubs[1].add_response("get_products", {"PriceList": [product("g5.xlarge", USD="1")]})
    found = refreshed(None, stubs)
    assert (found.zones, found.price("g5.xlarge", "on-demand"), found.price("g5.xlarge", "spot")) == (None, 1, None)


def test_an_override_wins_until_it_is_removed(stubs):
    found = refreshed(due(), stubs, {"g5.xlarge": Prices(on_demand=0.6)})
    assert (found.price("g5.xlarge", "on-demand"), found.price("g5.xlarge", "spot")) == (0.6, 0.25)
    assert refreshed(found, stubs).price("g5.xlarge", "on-demand") == 1
