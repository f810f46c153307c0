"""Commands that act on some regions, or on some endpoints, leave the rest alone."""

import json

import pytest

from inferfleet.client import Client, InferfleetError
from inferfleet_cli import options
from tests.unit import test_client
from tests.unit.installation import EU, US, item
from tests.unit.test_commands import run

table = test_client.table


def both(spec=None, **attributes):
    return item(spec, target_regions=[US, EU], **attributes)


@pytest.mark.parametrize("line", ["scale llm 0", "stop llm", "delete llm", "set-image llm a:2", "rollout abort llm"])
def test_region_is_refused_where_it_would_read_as_a_scope(table, line):
    table.put_item(Item=both())
    refused = run(f"{line} --region {US}")
    assert (refused.exit_code, "--home-region" in refused.stderr, Client().get("llm")) == (2, True, both())
    assert run(f"get llm --region {US}").exit_code == 0


def test_in_changes_one_region_and_start_undoes_it(table):
    table.put_item(Item=both({"replicas": 2, "region_overrides": {EU: {"capacity_type": "spot"}}}))
    run(f"scale llm 3 --in {EU}")
    run(f"stop llm --in {US.upper()}")
    spec = Client().get("llm")["spec"]
    assert (spec["replicas"], spec["region_overrides"]) == (
        2,
        {US: {"replicas": 0}, EU: {"capacity_type": "spot", "replicas": 3}},
    )
    assert f"{US} keeps its own count, 0" in run("scale llm 4").stderr
    run(f"start llm --in {US},{EU}")
    assert Client().get("llm")["spec"]["region_overrides"] == {EU: {"capacity_type": "spot"}}


def test_delete_in_takes_a_region_out_of_the_item_and_its_waves(table):
    table.put_item(Item=both(rollout={"waves": [[US], [EU]]}))
    run(f"delete llm --in {US}")
    stored = Client().get("llm")
    assert (stored["target_regions"], stored["rollout"]["waves"]) == ([EU], [[EU]])
    assert stored.get("desired_state") != "deleted"


@pytest.mark.parametrize(
    ("stored", "line", "says"),
    [
        (both(), "stop llm --in sa-east-1", "is not in sa-east-1"),
        (both(), f"delete llm --in {US},{EU}", "would leave llm no region"),
        (both(), f"scale llm 5000 --in {US}", "replicas"),
        (both({"replicas": "auto"}), f"stop llm --in {US}", "is autoscaled"),
        (both(desired_state="stopped"), f"start llm --in {US}", "stopped everywhere"),
    ],
)
def test_a_scope_that_cannot_be_kept_changes_nothing(table, stored, line, says):
    table.put_item(Item=stored)
    with pytest.raises(InferfleetError, match=says):
        run(line)
    assert Client().get("llm") == stored


def test_an_empty_scope_is_not_every_region(table):
    table.put_item(Item=both())
    assert (run("delete llm --in ''").exit_code, Client().get("llm")) == (2, both())


def test_delete_asks_on_a_terminal(table, monkeypatch):
    table.put_item(Item=both())
    monkeypatch.setattr(options, "on_a_terminal", lambda: True)
    asked = run("delete llm", "n\n")
    assert (asked.exit_code, "Delete llm in every region" in asked.stderr, Client().get("llm")) == (1, True, both())
    run("delete llm --yes")
    assert Client().get("llm")["desired_state"] == "deleted"


@pytest.fixture
def teams(table):
    for name, team in {"a1": "a", "a2": "a", "b1": "b"}.items():
        table.put_item(Item=item(endpoint_name=name, labels={"team": team}))
    table.put_item(Item=item(endpoint_name="loose", namespace="team-b"))


@pytest.mark.parametrize(
    ("flags", "names"),
    [("-l team=a", "a1 a2"), ("-l team!=a", "b1 loose"), ("-l team,team!=a", "b1"), ("-n team-b", "loose")],
)
def test_list_selects(teams, flags, names):
    assert [one["endpoint_name"] for one in json.loads(run(f"list {flags} -o json").stdout)] == names.split()


def deleted():
    return [one["endpoint_name"] for one in Client().list() if one.get("desired_state") == "deleted"]


def test_prune_deletes_only_what_the_selector_owns_and_the_folder_lacks(teams, tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/a1.json").write_text(json.dumps(item(endpoint_name="a1", labels={"team": "a"})))
    assert "to be deleted: a2" in run(f"apply -f {tmp_path} --prune -l team=a").stderr
    assert deleted() == ["a2"]


@pytest.mark.parametrize(
    ("files", "selector", "says"),
    [
        ({}, "team=a", "no item"),
        ({"a2.yaml": ""}, "team=a", "no item"),
        ({"a1.json": "A1", "a2.yaml": "spec: ["}, "team=a", "a2.yaml"),
        ({"a1.json": "A1", "a2.yaml": None}, "team=a", "a2.yaml"),
        ({"a1.json": "A1"}, "team=b", "do not match"),
        ({"a1.json": "A1"}, "team!=b", "must name a label"),
        ({"a1.json": "A1"}, "", "must be terms"),
    ],
)
def test_a_doubtful_folder_or_selector_removes_nothing(teams, tmp_path, files, selector, says):
    for name, text in files.items():
        if text is None:
            (tmp_path / name).symlink_to("nowhere")
        else:
            (tmp_path / name).write_text(text.replace("A1", json.dumps(item(endpoint_name="a1", labels={"team": "a"}))))
    with pytest.raises((InferfleetError, OSError), match=says):
        run(f"apply -f {tmp_path} --prune -l '{selector}'")
    assert deleted() == []


def test_apply_says_that_it_starts_what_was_stopped(table):
    table.put_item(Item=item(desired_state="stopped"))
    assert "llm was stopped, and starts" in run("apply -f -", json.dumps(item())).stderr
    assert run("apply -f -", json.dumps(item())).stderr == ""
