"""A cluster is emptied under load, and its callers notice nothing."""

import pytest

from inferfleet_sandbox.load import failures
from tests.e2e.harness import EU, GREEN, US


@pytest.fixture(autouse=True)
def green_is_cordoned_again(fleet):
    yield
    fleet.cli("cluster", "uncordon", US)
    fleet.cli("cluster", "cordon", GREEN)


def test_to_the_sibling_cluster(fleet):
    endpoint = fleet.serving(replicas=2, routing={"forward": False})
    fleet.cli("cluster", "uncordon", GREEN)
    assert f"{GREEN} +2" in fleet.cli("cluster", "evacuate", US, "--dry-run").stdout
    assert endpoint.pods(GREEN) == []
    with endpoint.load(per_second=20) as counts:
        (move,) = fleet.cli_json("cluster", "evacuate", US, stdin="")["moves"]
        assert endpoint_answers(fleet, endpoint) == US
    assert (failures(counts), move["stage"], move["to"]) == ({}, "moved", {GREEN: 2})
    assert (endpoint.leftovers(US), len(endpoint.pods(GREEN))) == ([], 2)
    assert endpoint.reaches("HEALTHY")["region_status"][US]["cluster"] == GREEN
    files = [f"--kubeconfig={one['kubeconfig']}" for one in fleet.described["clusters"].values()]
    assert endpoint.pods(GREEN)[0]["metadata"]["name"] in fleet.cli("logs", endpoint.name, *files).stdout


def test_to_another_region_and_back_while_what_cannot_move_is_named(fleet):
    endpoint, lone = fleet.serving([US, EU]), fleet.serving()
    with endpoint.load(per_second=20) as counts:
        said = fleet.cli("cluster", "evacuate", US, stdin="", code=1).stdout
        assert (endpoint_answers(fleet, endpoint), len(endpoint.pods(EU)), endpoint.pods(US)) == (EU, 2, [])
        assert f"{lone.name} cannot move: {GREEN}: the cluster is cordoned; it has no other region" in said
        assert f"the cluster {US} is evacuating" in lone.write().reaches("HEALTHY")["status"]["message"]
        fleet.cli("cluster", "uncordon", US)
        endpoint.has_ready(1, EU)
    assert (failures(counts), endpoint_answers(fleet, endpoint)) == ({}, US)


def endpoint_answers(fleet, endpoint):
    """The region that serves a request to the evacuated cluster."""
    return fleet.complete(US, endpoint.path).headers["x-inferfleet-region"]
