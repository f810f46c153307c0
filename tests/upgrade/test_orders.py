"""The release of format 1 is upgraded to this tree one kind of stack at a time, in each order."""

import contextlib
import subprocess
import time
from pathlib import Path

import pytest

from inferfleet_sandbox import aws
from inferfleet_sandbox.aws.deployment import synthesize_from
from inferfleet_sandbox.load import failures
from inferfleet_sandbox.remote import until
from tests.e2e.harness import EU, US, V1, V2, sandbox
from tests.upgrade.record import GATED, QUICK, rows
from tests.upgrade.recording import FORMAT_1, OVERRIDES, REGIONS, Recording, table_names
from tests.upgrade.replay import PATIENCE_SECONDS, running_pods

pytestmark = pytest.mark.slow

CONTROL_STACK = f"inferfleet-sandbox-control-{US}"
CLUSTER_STACKS = {region: f"inferfleet-sandbox-cluster-{region}" for region in REGIONS}
SCHEDULE_SECONDS = 60


@pytest.fixture(scope="module")
def about():
    return Recording.read(FORMAT_1).about


@pytest.fixture(scope="module")
def release(about, tmp_path_factory):
    """The release's source tree."""
    commit, git = about["release"], ["git", "-C", Path(__file__).parents[2]]
    if subprocess.run([*git, "cat-file", "-e", f"{commit}^{{commit}}"], capture_output=True).returncode:
        pytest.skip(f"this clone lacks the release to upgrade from, commit {commit}; try `git fetch --unshallow`")
    tree = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", tree], input=subprocess.check_output([*git, "archive", commit]), check=True)
    return tree


@pytest.fixture
def fleet(release, about, tmp_path, monkeypatch):
    """This tree's sandbox, started with the release's stacks."""

    def synthesize_release(settings, directory):
        # The release would refuse any setting that was added later, so it gets its own, with this run's addresses.
        ours, clusters = settings.model_dump(mode="json")["clusters"], {}
        for region, cluster in about["settings"]["clusters"].items():
            clusters[region] = cluster | {
                "endpoint": ours[region]["endpoint"],
                "certificate_authority": ours[region]["certificate_authority"],
                "gateways": [cluster["gateways"][0] | {"url": ours[region]["gateways"][0]["url"]}],
            }
        return synthesize_from(release, about["settings"] | {"clusters": clusters}, directory)

    monkeypatch.setattr(aws, "synthesize", synthesize_release)
    with sandbox(tmp_path, REGIONS, overrides=OVERRIDES) as fleet:
        yield fleet


@pytest.fixture
def serving(fleet):
    endpoint = fleet.serving(REGIONS, name="serving")
    endpoint.write({"image": V2}, rollout=QUICK).reaches("HEALTHY", PATIENCE_SECONDS)
    until(lambda: endpoint.images(US) == endpoint.images(EU) == [V2])
    return endpoint


@pytest.fixture
def waiting(fleet):
    endpoint = fleet.serving(REGIONS, name="waiting", replicas=2, args=["--model", "org/model"])
    endpoint.write({"image": V2}, rollout=GATED).reaches_phase("awaiting_approval", PATIENCE_SECONDS, wave=[US])
    until(lambda: endpoint.images(US) == [V1, V2])
    return endpoint


def formats(fleet):
    return {int(row["format"]["N"]) for row in rows(fleet, table_names(fleet)["state"]) if "format" in row}


def upgrade(fleet, *stacks):
    fleet.redeploy(fleet.settings, only=stacks)
    # A scheduled invocation keeps sweeping on its old code until its minute is over, and nothing shows when it ends.
    time.sleep(SCHEDULE_SECONDS)


@contextlib.contextmanager
def no_request_fails(*endpoints):
    with contextlib.ExitStack() as stack:
        answers = {one.name: stack.enter_context(one.load(one.item["target_regions"], 5)) for one in endpoints}
        yield
    for name, counts in answers.items():
        assert counts, name
        assert failures(counts) == {}, name


def fails_with(endpoint, code):
    item = endpoint.until(lambda status, _: (status["failure"] or {}).get("code") == code, PATIENCE_SECONDS)
    return item["status"]["failure"]


def finish_the_rollout(fleet, serving, waiting):
    serving_pods = running_pods(fleet, serving.name)
    for region in REGIONS:
        waiting.reaches_phase("awaiting_approval", PATIENCE_SECONDS, wave=[region])
        fleet.cli("rollout", "approve", waiting.name)
    for endpoint in (waiting, serving):
        assert endpoint.reaches("HEALTHY", PATIENCE_SECONDS)["status"]["failure"] is None
        history = [(entry["image"], entry["outcome"]) for entry in fleet.cli_json("history", endpoint.name)]
        assert history == [(V1, "completed"), (V2, "completed")]
    until(lambda: waiting.images(US) == waiting.images(EU) == [V2, V2])
    assert running_pods(fleet, serving.name) == serving_pods


def test_the_control_stack_first(fleet, serving, waiting):
    scaled = fleet.serving([EU], name="scaled")
    pods = running_pods(fleet)
    assert formats(fleet) == {1}
    with no_request_fails(serving, waiting, scaled):
        upgrade(fleet, CONTROL_STACK)
        scaled.write({"replicas": 2})
        assert CLUSTER_STACKS[EU] in fails_with(scaled, "STACK_OUTDATED")["message"]
        fleet.sweeps_pass(2, EU)
        assert serving.stored()["status"]["state"] == "HEALTHY"
        assert waiting.stored()["status"]["rollout"]["phase"] == "awaiting_approval"
        assert running_pods(fleet) == pods

        upgrade(fleet, *CLUSTER_STACKS.values())
        assert scaled.has_ready(2, EU)["status"]["failure"] is None
        afterwards = running_pods(fleet)
        assert pods.items() < afterwards.items()
        assert len(afterwards) == len(pods) + 1
        finish_the_rollout(fleet, serving, waiting)


def test_the_cluster_stacks_first(fleet, serving, waiting):
    pods = running_pods(fleet)
    assert formats(fleet) == {1}
    with no_request_fails(serving, waiting):
        upgrade(fleet, *CLUSTER_STACKS.values())
        for endpoint in (serving, waiting):
            fails_with(endpoint, "INTERNAL_ERROR")
        assert (running_pods(fleet), waiting.weights(US), waiting.weights(EU)) == (pods, [50, 50], [100])

        upgrade(fleet, CONTROL_STACK)
        serving.reaches("HEALTHY", PATIENCE_SECONDS)
        assert running_pods(fleet) == pods
        finish_the_rollout(fleet, serving, waiting)
