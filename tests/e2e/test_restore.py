"""The documented procedures after a table or the whole installation is lost."""

import shutil

import pytest

from inferfleet_cli import settings_file
from inferfleet_sandbox.remote import until
from tests.e2e.harness import US, V2, sandbox

pytestmark = pytest.mark.slow
GATED = {"steps": [{"weight": 50, "hold_seconds": 0, "approve": True}], "bake_seconds": 0}


@pytest.fixture
def fleet(tmp_path):
    with sandbox(tmp_path / "sandbox", [US]) as made:
        yield made


def failed_checks(fleet, code):
    return [one["check"] for one in fleet.cli_json("doctor", code=code) if one["outcome"] == "fail"]


def test_both_tables_are_restored_under_a_waiting_rollout_which_then_finishes(fleet, tmp_path):
    endpoint = fleet.serving()
    endpoint.write({"image": V2}, rollout=GATED).reaches_phase("awaiting_approval")
    pods, file = endpoint.pod_ids(), shutil.copy(fleet.directory / "settings.json", tmp_path / "settings.json")
    for which in ("endpoints", "state"):
        fleet.cli("table", "restore", which, "--settings", file)
    fleet.redeploy(settings := settings_file.read(file))
    fleet.table = settings.endpoints_table.name
    assert failed_checks(fleet, 0) == []
    endpoint.write().reaches_phase("awaiting_approval")
    assert endpoint.pod_ids() == pods
    # The old tables are still there, and the CLI finds the new ones.
    fleet.cli("rollout", "approve", endpoint.name, "--wait")
    assert endpoint.images() == [V2]


def test_a_destroy_and_a_reinstall_keep_pods_policies_rules_and_a_waiting_rollout(fleet):
    endpoint = fleet.serving()
    endpoint.write({"image": V2}, rollout=GATED).reaches_phase("awaiting_approval")
    iam, stacks, pods = fleet.aws("iam"), fleet.aws("cloudformation"), endpoint.pod_ids()
    outputs = [one for stack in stacks.describe_stacks()["Stacks"] for one in stack["Outputs"]]
    policies = {one["OutputValue"] for one in outputs if one["OutputKey"].endswith("Policy")}
    iam.create_user(UserName="operator")
    for policy in policies:
        iam.attach_user_policy(UserName="operator", PolicyArn=policy)
    with fleet.bus() as sent:
        for name in (fleet.settings.stack(), fleet.settings.stack(US)):
            stacks.delete_stack(StackName=name)
        until(lambda: all(one["StackStatus"] == "DELETE_COMPLETE" for one in stacks.describe_stacks()["Stacks"]))
        assert fleet.aws("lambda").list_functions()["Functions"] == []
        assert [iam.get_policy(PolicyArn=policy)["Policy"]["AttachmentCount"] for policy in policies] == [1, 1, 1]
        fleet.redeploy(fleet.settings)
        assert endpoint.pod_ids() == pods
        fleet.cli("rollout", "approve", endpoint.name, "--wait")
        until(lambda: sent(endpoint, "Rollout Command"))
    assert (endpoint.images(), failed_checks(fleet, 0)) == ([V2], [])
