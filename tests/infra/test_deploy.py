"""The real stacks and handlers on the emulator, deployed by the CDK CLI and by the sandbox."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from inferfleet.client import InferfleetError, tables
from inferfleet.flows.control.doctor import check_tables
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.resources import Resources
from inferfleet_sandbox import aws
from inferfleet_sandbox.aws.calls import CallLog, Faults
from inferfleet_sandbox.aws.environment import without_profiles
from inferfleet_sandbox.errors import SandboxError
from inferfleet_stacks import downloads
from tests.infra.rig import ROOT, Emulator, eventually, running_emulator

CDK_CLI = "aws-cdk@2.1149.0"
# The emulator has no access entries.
CLUSTER: Json = {"name": "none", "access_entry": False}
SETTINGS: Json = {
    "installation": "test",
    "account": aws.ACCOUNT,
    "home_region": "us-east-1",
    "clusters": {"eu-west-1": CLUSTER},
}


def cdk_cli(node_path: str) -> Path:
    prefix = downloads.cache() / "npm" / CDK_CLI
    program = prefix / "node_modules" / ".bin" / "cdk"
    if not program.exists():
        command = [
            "npm",
            "install",
            "--prefix",
            str(prefix),
            "--no-audit",
            "--no-fund",
            "--no-update-notifier",
            CDK_CLI,
        ]
        subprocess.run(command, env={**os.environ, "PATH": node_path}, check=True)
    return program


def stack_states(emulator: Emulator) -> dict[str, str]:
    return {
        stack["StackName"]: stack["StackStatus"]
        for region in ("us-east-1", "eu-west-1")
        for stack in emulator.client("cloudformation", region).describe_stacks()["Stacks"]
        if stack["StackName"] != "CDKToolkit" and stack["StackStatus"] != "DELETE_COMPLETE"
    }


def test_the_cdk_cli_bootstraps_deploys_and_destroys(node_path: str, tmp_path: Path) -> None:
    program, assembly = cdk_cli(node_path), str(tmp_path / "cdk.out")
    with running_emulator(tmp_path) as emulator:
        env = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "CDK_"))}
        env |= {**emulator.env, **without_profiles(), "PATH": node_path, "CDK_HOME": str(tmp_path / "cdk")}
        env |= {"CDK_DISABLE_CLI_TELEMETRY": "true", "CDK_DISABLE_VERSION_CHECK": "true"}

        def cdk(*arguments: str) -> None:
            done = subprocess.run(
                [program, "--no-notices", *arguments], cwd=ROOT, env=env, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stdout + done.stderr

        app = shlex.join([sys.executable, "app.py"])
        cdk("bootstrap", "--app", app, "--output", assembly, "--context", f"inferfleet={json.dumps(SETTINGS)}")
        cdk("deploy", "--app", assembly, "--all", "--concurrency", "2", "--require-approval", "never")
        assert stack_states(emulator) == {
            "inferfleet-test-control-us-east-1": "CREATE_COMPLETE",
            "inferfleet-test-cluster-eu-west-1": "CREATE_COMPLETE",
        }
        cdk("destroy", "--app", assembly, "--all", "--force")
        assert stack_states(emulator) == {}
        tables = emulator.client("dynamodb").list_tables()["TableNames"]
        assert sorted(tables) == ["inferfleet-test-endpoints", "inferfleet-test-state"]


@pytest.fixture(scope="module")
def assembly(emulator: Emulator) -> Path:
    synthesized = aws.synthesize(Settings.model_validate(SETTINGS), emulator.directory)
    aws.deploy(synthesized, emulator.env)
    return synthesized


def change_control(assembly: Path, **resources: Json) -> None:
    (path,) = assembly.glob("*-control-*.template.json")
    template = json.loads(path.read_bytes())
    template["Resources"] |= resources
    path.write_text(json.dumps(template))


@pytest.mark.usefixtures("assembly")
def test_an_item_write_reaches_the_real_handlers(emulator: Emulator) -> None:
    db, key = emulator.client("dynamodb"), {"endpoint_name": {"S": "no-image"}}
    db.put_item(TableName="inferfleet-test-endpoints", Item=key)
    status = eventually(lambda: db.get_item(TableName="inferfleet-test-endpoints", Key=key)["Item"].get("status"))
    assert status["M"]["trigger"] == {"S": "INVALID_CONFIG"}


@pytest.mark.usefixtures("assembly")
def test_an_announcement_that_keeps_failing_is_sent_once_the_bus_works(emulator: Emulator) -> None:
    mappings = emulator.client("lambda").list_event_source_mappings()["EventSourceMappings"]
    assert sorted(mapping["MaximumRetryAttempts"] for mapping in mappings) == [-1, 3, 3]
    log, calls = (
        emulator.directory / "lambda" / "us-east-1" / "inferfleet-test-announce.log",
        CallLog(emulator.directory),
    )

    def logged(message: str) -> list[Json]:
        lines = map(json.loads, log.read_text().split("\n")[:-1])
        return [line for line in lines if line.get("message", "").startswith(message)]

    def announced() -> bool:
        return "unheard" in [line["endpoint"] for line in logged("announced")]

    calls.set_faults(Faults(bus_refuses=True))
    try:
        emulator.client("dynamodb").put_item(
            TableName="inferfleet-test-endpoints", Item={"endpoint_name": {"S": "unheard"}}
        )
        eventually(lambda: len(logged("could not announce")) > 5, 60)
        assert not announced()
    finally:
        calls.set_faults(Faults())
    eventually(announced, 60)


def test_resync_emits_exactly_the_metrics_that_the_alarms_watch(emulator: Emulator, assembly: Path) -> None:
    log = emulator.directory / "lambda" / "us-east-1" / "inferfleet-test-resync.log"

    def reports() -> list[Json]:
        return [json.loads(line) for line in log.read_text().splitlines() if '"_aws"' in line]

    # One run is the warm-up, and the other is the schedule's.
    eventually(lambda: len(reports()) >= 2)
    report = reports()[0]
    emitted = [
        (group["Namespace"], metric["Name"], [{"Name": name, "Value": report[name]} for name in dimensions])
        for group in report["_aws"]["CloudWatchMetrics"]
        for metric in group["Metrics"]
        for dimensions in group["Dimensions"]
    ]
    alarms = emulator.client("cloudwatch").describe_alarms()["MetricAlarms"]
    watched = [(a["Namespace"], a["MetricName"], a["Dimensions"]) for a in alarms if a["Namespace"] == "inferfleet"]
    assert len(watched) == 3
    assert [metric for metric in watched if metric not in emitted] == []


def test_deploy_updates_a_stack_and_names_what_fails(emulator: Emulator, assembly: Path) -> None:
    change_control(assembly, Added={"Type": "AWS::SQS::Queue", "Properties": {"QueueName": "added"}})
    aws.deploy(assembly, emulator.env)
    assert emulator.client("sqs").get_queue_url(QueueName="added")
    change_control(assembly, Added={"Type": "AWS::Nothing::AtAll", "Properties": {}})
    with pytest.raises(SandboxError, match=r"inferfleet-test-control-us-east-1.*AWS::Nothing::AtAll"):
        aws.deploy(assembly, emulator.env)


@pytest.mark.usefixtures("assembly")
def test_doctor_finds_a_stream_that_nobody_reads_and_what_a_restored_table_lacks(emulator: Emulator) -> None:
    dynamodb, functions, settings = (
        emulator.client("dynamodb"),
        emulator.client("lambda"),
        Settings.model_validate(SETTINGS),
    )

    def failures(**tables: Json) -> dict[str, str]:
        resources = Resources(Settings.model_validate(SETTINGS | tables))
        checks = check_tables(lambda service, _: emulator.client(service), resources)
        return {one.check: one.message for one in checks if one.outcome != "pass"}

    answer = functions.invoke(FunctionName="inferfleet-test-operate", Payload='{"check_tables": true}')
    assert [one["outcome"] for one in json.load(answer["Payload"])["checks"]] == ["pass"] * 5
    (mapping,) = functions.list_event_source_mappings(FunctionName="inferfleet-test-intake")["EventSourceMappings"]
    functions.update_event_source_mapping(UUID=mapping["UUID"], Enabled=False)
    assert failures() == {"stream": "the trigger of `intake` is disabled"}
    functions.update_event_source_mapping(UUID=mapping["UUID"], Enabled=True)
    name = tables.start_restore(dynamodb, settings, "state", None, None)
    restored = {"name": name, "stream_arn": mapping["EventSourceArn"]}
    assert failures(state_table=restored).keys() == {"stream", "backups", "expiry"}
    with pytest.raises(InferfleetError, match="is no endpoints table"):
        tables.prepare(dynamodb, settings, "endpoints", name)
    prepared = tables.prepare(dynamodb, settings, "state", name)
    assert prepared == tables.prepare(dynamodb, settings, "state", name)
    assert failures(state_table=prepared.model_dump()) == {
        "stream": f"`observe` does not read the present stream of {name}"
    }
