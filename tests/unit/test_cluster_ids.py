"""A cluster whose id is not its region. Items and the CLI still name the region."""

import boto3
import pytest

from inferfleet.adapters.aws.queues import Queues
from inferfleet.decide.render.admission import check
from inferfleet.decide.render.pod import render, revision_of
from inferfleet.decide.render.weights_pod import Caches
from inferfleet.model.api.spec import Spec
from inferfleet.model.resources import Resources
from inferfleet_sandbox.folder import Folder
from inferfleet_sandbox.plan import draw_up
from tests.unit.installation import EU, US, item, settings
from tests.unit.test_commands import run

PROMETHEUS = "https://prometheus.example.com"
BLUE = {"name": "eu", "region": EU, "account": "444455556666", "nodes": "karpenter", "model_claim": "models"}
SETTINGS = settings(clusters={US: {"name": "us"}, "blue": BLUE}, allowed_prometheus_urls=[PROMETHEUS])


@pytest.mark.parametrize(
    "written",
    [
        item({"model_path": "a", "region_overrides": {EU: {"replicas": 2}}}, target_regions=[EU]),
        item(target_regions=[], placement={"regions": 2, "preferred_regions": [EU]}, rollout={"waves": [[EU]]}),
        item(
            rollout={
                "analysis": {"prometheus": [{"name": "a", "url": PROMETHEUS, "query": "a", "max": 1, "regions": [EU]}]}
            }
        ),
    ],
)
def test_items_name_its_region(written):
    assert check(written, SETTINGS)[1] == []


def test_a_refusal_lists_regions():
    problems = check(item(target_regions=["sa-east-1"]), SETTINGS)[1]
    assert problems == [f"target_regions: no cluster in sa-east-1; there are clusters in {US}, {EU}"]


def test_its_pods_are_those_of_a_cluster_named_after_the_region():
    regional = {"region_overrides": {EU: {"capacity_type": "spot"}}, "region_image_uris": {EU: "eu.example.com/a/b:1"}}
    revision = revision_of("llm", "team-b", Spec.model_validate({"image": "a/b:1", **regional}))
    plain = settings(clusters={EU: BLUE})
    assert render("llm", revision, SETTINGS, "blue") == render("llm", revision, plain, EU)
    ours, theirs = Caches(SETTINGS, "blue"), Caches(plain, EU)
    assert (ours.env([]), ours.fetching(1)) == (theirs.env([]), theirs.fetching(1))


def test_a_message_goes_to_the_queue_in_its_region_and_account():
    session, sent = boto3.Session(), []

    def answer(params, context, **_):
        sent.append((context["client_region"], params["QueueUrl"]))
        raise InterruptedError

    session.events.register("provide-client-params.sqs", answer)
    with pytest.raises(InterruptedError):
        Queues(session, Resources(SETTINGS)).send([("blue", "llm")])
    assert sent == [(EU, f"https://sqs.{EU}.amazonaws.com/444455556666/inferfleet-test-reconcile.fifo")]


def test_rbac_is_asked_for_by_region(tmp_path):
    (file := tmp_path / "settings.json").write_text(SETTINGS.model_dump_json())
    assert "inferfleet:test:survey" in run(f"cluster rbac --region {EU} --settings {file}").stdout
    assert f"among {US}, blue" in run(f"cluster rbac --region sa-east-1 --settings {file}").stderr


def test_a_suffix_gives_a_sandboxs_cluster_its_id(tmp_path):
    plan = draw_up(Folder(tmp_path), [f"{EU}-blue", US, EU], 0, {}, traefik=False)
    assert (plan.settings.home_region, plan.settings.clusters_in) == (EU, {EU: [f"{EU}-blue", EU], US: [US]})


def test_a_clusters_resources_keep_their_names_while_others_come_and_go():
    def names(id, *ids):
        resources = Resources(settings(clusters={one: {"name": one, "region": EU} for one in ids}))
        return resources.queue(id), resources.function("survey", id), resources.mirror(id)

    green = f"{EU}-green"
    assert names(EU, EU) == names(EU, green, "blue", EU) == names("blue", "blue", green)
    assert names(green, EU, green) == names(green, green)
    assert [ours == theirs for ours, theirs in zip(names(green, green), names(EU, EU), strict=True)] == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("clusters", "says"),
    [
        ({EU: {"name": "a"}, "blue": {"name": "a", "region": EU}}, f"clusters.blue: is the same EKS cluster as {EU}"),
        ({EU: {"name": "a", "region": US}, "blue": {"name": "b", "region": EU}}, "its id is another cluster's region"),
    ],
)
def test_clusters_that_could_be_confused_are_refused(clusters, says):
    with pytest.raises(ValueError, match=says):
        settings(clusters=clusters)
