"""A plan goes into a pull request, so it shows what changes and nothing that is secret."""

from inferfleet.client.differences import item_differences
from inferfleet.model.api.preview import Preview
from inferfleet_cli import plans, show
from tests.unit.installation import EU, US, item


def lines(before, after):
    return [plans.described(one) for one in item_differences(before, after)]


def test_two_ways_of_writing_an_item_do_not_differ():
    stored = item({"replicas": "1"}, target_regions={US}, desired_state="running", status={"state": "HEALTHY"})
    assert lines(stored, item()) == []


def test_old_and_new_values_are_shown():
    shown = lines(item({"args": ["--max-len", "4096"]}), item({"args": ["--max-len", "8192"]}, target_regions=[US, EU]))
    assert "spec.args: --max-len 4096 -> --max-len 8192" in shown
    assert any(line.startswith("target_regions") and EU in line for line in shown)
    assert "stopped" in lines(item(desired_state="stopped"), item())[0]


def test_what_may_be_secret_is_only_named():
    def having(secret):
        check = {"name": "greets", "request": {"path": "/hello", "body": {"prompt": secret}}}
        spec = {
            "env": {"TOKEN": secret},
            "args": ["--api-key", secret],
            "canary": {"image": "a:2", "env": {"TOKEN": secret}, "args": ["--api-key", secret]},
            "pod_patch": {"spec": {"containers": [{"name": "side", "image": "a:1", "args": [secret]}]}},
        }
        return item(spec, rollout={"checks": [check]})

    for before in (having("hunter2-old"), having("hunter2-old") | {"namespace": "Not Valid"}, None):
        shown = "\n".join(lines(before, having("hunter2-new")))
        assert "hunter2" not in shown
        assert all(field in shown for field in ("spec.env.TOKEN", "spec.canary.env.TOKEN", "rollout.checks"))


def test_users_text_cannot_leave_its_block_in_markdown():
    changed = item({"args": ["```\n# A heading @someone"]})
    text = plans.as_markdown([plans.Plan(Preview(endpoint_name="llm"), item_differences(item(), changed))], ["old"])
    assert text.splitlines()[0] == "### inferfleet: 1 to change, 1 to delete, 0 refused, 0 unchanged"
    assert [line for line in text.splitlines() if line.startswith("`")] == ["````text", "````", "```text", "```"]


def test_text_cannot_reorder_a_terminal():
    assert show.safe("chat\u202egpj.exe") == "chat\\u202egpj.exe"
