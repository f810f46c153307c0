"""The everyday commands, on a table that nothing else writes to."""

import json
import shlex
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
import yaml
from click.shell_completion import ShellComplete
from click.testing import CliRunner

from inferfleet.client import Client, InferfleetError
from inferfleet.client.waiting import wait_for
from inferfleet_cli.main import cli
from tests.unit import test_client
from tests.unit.installation import EU, US, item

table = test_client.table


def run(line, stdin=None):
    return CliRunner().invoke(cli, shlex.split(line), input=stdin, catch_exceptions=False)


def test_deploy_creates_and_then_changes_only_what_is_given(table):
    with pytest.raises(InferfleetError, match="say where it serves with --regions"):
        run(f"deploy llm --image a:1 --home-region {US}")
    run(f"deploy llm --image a:1 --regions {US},{EU} --gpus 0 --model o/m -e A=1.10 -e B=x=y --arg=--fast --arg 0755")
    spec = {"image": "a:1", "gpu_count": 0, "model_source": "o/m", "args": ["--fast", "0755"]}
    assert Client().get("llm")["spec"] == spec | {"env": {"A": "1.10", "B": "x=y"}}
    run("stop llm")
    run("deploy llm --replicas 3 -e A=2")
    stored = Client().get("llm")
    assert stored["spec"] == spec | {"env": {"A": "2", "B": "x=y"}, "replicas": 3}
    assert (stored["target_regions"], stored["desired_state"]) == ([US, EU], "deploying")
    for wrong in ("deploy llm --gpus 100", "set-image llm 'Not An Image'", "canary llm -i a:2 -w 200"):
        with pytest.raises(InferfleetError, match=r"spec\."):
            run(wrong)
    assert Client().get("llm") == stored


def test_a_canary_is_set_changed_and_removed(table):
    table.put_item(Item=item())
    with pytest.raises(InferfleetError, match="has no canary"):
        run("canary llm --weight 5")
    run("canary llm --image a:2")
    run("canary llm --weight 12.5")
    assert Client().get("llm")["spec"]["canary"] == {"image": "a:2", "weight": Decimal("12.5")}
    assert [run(line).exit_code for line in ("canary llm", "canary llm --remove -w 0", "canary llm --remove")] == [
        2,
        2,
        0,
    ]
    assert Client().get("llm")["spec"] == item()["spec"]


@pytest.mark.parametrize("output", ["yaml", "json"])
def test_what_get_prints_applies_unchanged(table, output):
    texts = ["1.10", "no", "0755", "7", "1e3", "", "null", "a\n b\n", "grüß\x85", Decimal("0.9"), True]
    written = item(
        {"args": texts, "pod_patch": {"spec": {"hostname": "on", "hostUsers": False}}},
        target_regions={US, EU},
        rollout={"analysis": {"false_alarm_rate": Decimal("0.00001")}},
        desired_state="deploying",
        request_id="first",
        status={"state": "HEALTHY"},
        signature=b"\x00\xff",
        nanoseconds=1_800_000_000_000_000_001,
    )
    table.put_item(Item=written)
    printed = run(f"get llm -o {output}").stdout
    table.put_item(Item=written | {"desired_state": "running"})
    assert run("apply -f -", printed).stdout == "llm unchanged\n"
    assert run("apply -f -", printed.replace("v0.26.0", "v0.26.1")).stdout == "llm updated\n"
    assert Client().get("llm")["signature"] == b"\x00\xff"


def test_wait_believes_only_the_status_of_the_last_write(table):
    def status(state, request_id="new", phase=None):
        found = {"state": state, "request_id": request_id, "message": "why", "rollout": {"phase": phase}}
        table.put_item(Item=item(request_id="new", status=found))

    status("HEALTHY", "old")
    with pytest.raises(TimeoutError):
        wait_for(Client(), "llm", timeout=0.1)
    status("UPDATING", phase="awaiting_approval")
    assert run("wait llm --for awaiting-approval").exit_code == 0
    status("DEPLOY_FAILED", phase="rolled_back")
    assert run("wait llm --for rolled_back").exit_code == 0
    for line, says in [("llm", "DEPLOY_FAILED: why"), ("llm --for ready", "conditions are"), ("other", "no endpoint")]:
        with pytest.raises(InferfleetError, match=says):
            run(f"wait {line}")
    assert json.loads(run("wait other --for deleted -o json").stdout)["result"] == "deleted"


def test_names_complete_and_errors_stay_quiet(table):
    for name in ("llama", "llm", "ll;date", "other"):
        table.put_item(Item=item(endpoint_name=name))

    def offered(line):
        return [one.value for one in ShellComplete(cli, {}, "inferfleet", "").get_completions(line.split(), "ll")]

    assert offered("logs") == offered("rollout abort") == ["llama", "llm"]
    assert offered("logs --installation absent") == []
    assert all(f"{shell}_complete" in run(f"completion {shell}").stdout for shell in ("zsh", "fish"))


def test_bash_completes_with_the_printed_script():
    script = """eval "$(inferfleet completion bash)"; COMP_WORDS=(inferfleet set-); COMP_CWORD=1
        _inferfleet_completion inferfleet; echo "${COMPREPLY[@]}" """
    done = subprocess.run(
        ["bash", "-c", f'PATH="$0:$PATH"; {script}', Path(sys.executable).parent], capture_output=True, text=True
    )
    assert done.stdout == "set-image\n", done.stderr


def test_help_imports_nothing_heavy():
    code = "import sys, inferfleet_cli.main; print({'boto3', 'pydantic', 'yaml', 'rich', 'urllib3'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_ci_jobs_command_lines_parse(tmp_path, monkeypatch):
    workflow = yaml.safe_load((Path(__file__).parents[2] / "examples/ci/github-actions.yaml").read_bytes())
    lines = [step.get("run", "") for job in workflow["jobs"].values() for step in job["steps"]]
    ours = [shlex.split(line.partition(" > ")[0])[1:] for line in lines if line.startswith("inferfleet ")]
    (tmp_path / "endpoints").mkdir()
    monkeypatch.chdir(tmp_path)
    parsed = [cli.commands[name].make_context(name, arguments).params["paths"] for name, *arguments in ours]
    assert parsed == [("endpoints",)] * 4
