"""What the sandbox relies on: each correction of the emulator, and the behaviour that needed none."""

import datetime
import io
import json
import statistics
import time
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
import pytest
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from inferfleet.model.base import Json
from inferfleet_sandbox import aws
from inferfleet_sandbox.aws.deployment import Clients
from tests.infra.rig import HOME, Apps, Emulator, eventually, running_emulator


def unique() -> str:
    return f"t{uuid.uuid4().hex[:10]}"


def policy(*statements: Json) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **each} for each in statements]})


class Probe:
    """A function that runs probe.py under a role of its own."""

    def __init__(
        self,
        emulator: Emulator,
        *statements: Json,
        region: str = "us-east-1",
        timeout: int = 60,
    ) -> None:
        self.emulator, self.region, self.name = emulator, region, unique()
        self.api = emulator.client("lambda", region)
        iam = emulator.client("iam")
        trust = policy({"Action": "sts:AssumeRole", "Principal": {"Service": "lambda.amazonaws.com"}})
        self.role = iam.create_role(RoleName=self.name, AssumeRolePolicyDocument=trust)["Role"]["Arn"]
        if statements:
            iam.put_role_policy(RoleName=self.name, PolicyName="test", PolicyDocument=policy(*statements))
        self.arn = self.api.create_function(
            FunctionName=self.name,
            Runtime="python3.14",
            Handler="probe.handler",
            Role=self.role,
            Timeout=timeout,
            Code={"ZipFile": self.code()},
        )["FunctionArn"]

    @staticmethod
    def code(*extra_files: str) -> bytes:
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.write(Path(__file__).with_name("probe.py"), "probe.py")
            for name in extra_files:
                archive.writestr(name, "")
        return buffer.getvalue()

    def call(self, event: Json) -> Json:
        return json.load(self.api.invoke(FunctionName=self.name, Payload=json.dumps(event))["Payload"])

    def start(self, event: Json) -> None:
        self.api.invoke(FunctionName=self.name, Payload=json.dumps(event), InvocationType="Event")

    def events(self) -> list[Json]:
        log = self.emulator.directory / "lambda" / self.region / f"{self.name}.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return [json.loads(line) for line in lines if line.startswith("{")]

    def batches(self) -> list[list[str]]:
        return [[record["dynamodb"]["Keys"]["pk"]["S"] for record in event["Records"]] for event in self.events()]

    def bodies(self) -> list[Json]:
        return [json.loads(record["body"]) for event in self.events() for record in event["Records"]]

    def credentials(self) -> Credentials:
        env = self.call({})["env"]
        return Credentials(env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"], env["AWS_SESSION_TOKEN"])

    def client(self, service: str, region: str = "us-east-1") -> Any:
        return Clients(self.call({})["env"])(service, region)

    def follow(self, source: str, **options: Any) -> None:
        if ":dynamodb:" in source:
            options["StartingPosition"] = "TRIM_HORIZON"
        self.api.create_event_source_mapping(
            FunctionName=self.name, EventSourceArn=source, FunctionResponseTypes=["ReportBatchItemFailures"], **options
        )


class Table:
    def __init__(self, emulator: Emulator, name: str | None = None) -> None:
        self.api, self.name = emulator.client("dynamodb"), name or unique()
        self.stream = self.api.create_table(
            TableName=self.name,
            KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "pk", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
            StreamSpecification={"StreamEnabled": True, "StreamViewType": "NEW_AND_OLD_IMAGES"},
        )["TableDescription"]["LatestStreamArn"]

    def put(self, key: str, order: Json | None = None) -> None:
        self.api.put_item(TableName=self.name, Item={"pk": {"S": key}, "order": {"S": json.dumps(order or {})}})


class Queue:
    def __init__(self, emulator: Emulator, region: str = "us-east-1", *, fifo: bool = True) -> None:
        self.api, name = emulator.client("sqs", region), unique() + (".fifo" if fifo else "")
        self.url = self.api.create_queue(QueueName=name, Attributes={"FifoQueue": "true"} if fifo else {})["QueueUrl"]
        self.arn = f"arn:aws:sqs:{region}:{aws.ACCOUNT}:{name}"

    def send(self, order: Json, group: str = "a", through: Any = None) -> None:
        (through or self.api).send_message(
            QueueUrl=self.url, MessageBody=json.dumps(order), MessageGroupId=group, MessageDeduplicationId=unique()
        )

    def receive(self) -> list[Json]:
        return [json.loads(each["Body"]) for each in self.api.receive_message(QueueUrl=self.url).get("Messages", [])]


@pytest.fixture
def probe(emulator: Emulator) -> Probe:
    return Probe(emulator)


@pytest.fixture
def gate(tmp_path: Path) -> Any:
    """A file that a blocked handler waits for."""
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()


def test_two_emulators_listen_on_one_loopback_port_each_and_leave_nothing(
    emulator: Emulator, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("AWS_PROFILE", "production")
    with running_emulator(tmp_path) as second:
        probe = Probe(second)
        assert "AWS_PROFILE" not in probe.call({})["env"]
        probe.start({"until": str(tmp_path / "never")})
        eventually(lambda: len(probe.events()) == 2)
        for each in (emulator, second):
            sockets = psutil.Process(each.process.pid).net_connections()
            assert [tuple(s.laddr) for s in sockets if s.status == psutil.CONN_LISTEN] == [("127.0.0.1", each.port)]
        children = psutil.Process(second.process.pid).children(recursive=True)
        assert len(children) == 2
        second.process.kill()

        def ended(child: psutil.Process) -> bool:
            try:
                return child.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        eventually(lambda: all(map(ended, children)))


def test_a_function_knows_its_region_and_its_code(emulator: Emulator) -> None:
    answer = Probe(emulator, region="eu-west-1").call({})
    assert answer["env"]["AWS_REGION"] == "eu-west-1"
    assert "probe.py" in answer["files"]
    assert Path(answer["env"]["LAMBDA_TASK_ROOT"]).is_relative_to(emulator.directory)


def test_a_function_cannot_import_what_it_was_not_given(probe: Probe) -> None:
    assert probe.call({"import": "boto3"})["errorType"] == "ModuleNotFoundError"


def test_an_exception_keeps_its_type_and_its_worker(probe: Probe) -> None:
    before = probe.call({})["pid"]
    assert probe.call({"raise": True})["errorType"] == "LookupError"
    assert probe.call({})["pid"] == before


def test_a_function_that_hangs_or_exits_is_replaced(emulator: Emulator, gate: Path) -> None:
    probe = Probe(emulator, timeout=1)
    hung = probe.call({})["pid"]
    assert probe.call({"until": str(gate)})["errorType"] == "Sandbox.Timedout"
    eventually(lambda: not psutil.pid_exists(hung))
    assert probe.call({"exit": True})["errorType"] == "Runtime.ExitError"
    assert "pid" in probe.call({})


def test_new_code_serves_the_next_call(probe: Probe) -> None:
    assert "new.txt" not in probe.call({})["files"]
    probe.api.update_function_code(FunctionName=probe.name, ZipFile=probe.code("new.txt"))
    assert "new.txt" in probe.call({})["files"]


def test_a_long_call_logs_at_once_and_blocks_no_other(probe: Probe, gate: Path) -> None:
    probe.start({"until": str(gate)})
    eventually(probe.events)
    assert "pid" in probe.call({})


def test_a_blocked_stream_or_group_delays_no_other(emulator: Emulator, gate: Path) -> None:
    (slow, quick, consumer), queue = (Probe(emulator) for _ in range(3)), Queue(emulator)
    blocked, free = Table(emulator), Table(emulator)
    slow.follow(blocked.stream)
    quick.follow(free.stream)
    consumer.follow(queue.arn)
    blocked.put("a", {"until": str(gate)})
    queue.send({"until": str(gate)}, "a")
    eventually(lambda: slow.events() and consumer.events())
    free.put("b")
    queue.send({"n": "behind"}, "a")
    queue.send({"n": "beside"}, "b")
    eventually(lambda: quick.events() and {"n": "beside"} in consumer.bodies())
    assert {"n": "behind"} not in consumer.bodies()
    gate.touch()
    eventually(lambda: {"n": "behind"} in consumer.bodies())


def test_a_write_wakes_its_handler_without_a_poll(emulator: Emulator, probe: Probe) -> None:
    table, delays = Table(emulator), []
    probe.follow(table.stream)
    for number in range(1, 16):
        table.put(str(number))
        written = time.monotonic()
        eventually(lambda: len(probe.events()) == number)  # noqa: B023
        delays.append(time.monotonic() - written)
    assert statistics.median(delays) < 0.04


def test_a_burst_arrives_whole_and_in_order(emulator: Emulator, probe: Probe) -> None:
    queue = Queue(emulator)
    probe.follow(queue.arn)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda group: [queue.send({group: n}, group) for n in range(50)], "abcd"))
    eventually(lambda: len(probe.bodies()) == 200)
    for group in "abcd":
        assert [body[group] for body in probe.bodies() if group in body] == list(range(50))


def test_a_reported_record_is_retried_from_there_and_then_given_up(emulator: Emulator, probe: Probe) -> None:
    table, failures = Table(emulator), Queue(emulator, fifo=False)
    for key in "abc":
        table.put(key, {"report": True} if key == "b" else {})
    probe.follow(table.stream, MaximumRetryAttempts=2, DestinationConfig={"OnFailure": {"Destination": failures.arn}})
    (failure,) = eventually(failures.receive)
    assert failure["requestContext"]["condition"] == "RetryAttemptsExhausted"
    assert probe.batches() == [["a", "b", "c"], ["b", "c"], ["b", "c"]]


def test_bisection_isolates_a_poison_record(emulator: Emulator, probe: Probe) -> None:
    table = Table(emulator)
    for key in "abcd":
        table.put(key, {"raise": True} if key == "b" else {})
    probe.follow(table.stream, MaximumRetryAttempts=1, BisectBatchOnFunctionError=True)
    eventually(lambda: ["c", "d"] in probe.batches())
    assert probe.batches() == [["a", "b", "c", "d"], ["a", "b"], ["a"], ["b"], ["b"], ["c", "d"]]


@pytest.mark.parametrize(
    ("handler", "expected"), [("observe", ["observation#r", "fault#r", "fault#r"]), ("announce", ["event#e"])]
)
def test_the_stacks_filters_select_their_partitions(
    emulator: Emulator, probe: Probe, apps: Apps, handler: str, expected: list[str]
) -> None:
    control, table = apps["sample"].control, Table(emulator)
    mappings = control.all("Lambda::EventSourceMapping")
    (mapping,) = (each for each in mappings if control.follow(each["FunctionName"]) == control.function(handler))
    for number, key in enumerate(["observation#r", "assignment#r", "fault#r", "event#e", "event#e", "fault#r"]):
        table.put(key, {"n": number})
    probe.follow(table.stream, FilterCriteria=mapping["FilterCriteria"])
    assert eventually(probe.batches) == [expected]


def test_a_role_sends_to_a_tls_only_queue_in_another_region(emulator: Emulator) -> None:
    queue, other = Queue(emulator, "eu-west-1"), Queue(emulator, "eu-west-1")
    refusal = {"Effect": "Deny", "Principal": {"AWS": "*"}, "Action": "sqs:*", "Resource": queue.arn}
    refusal["Condition"] = {"Bool": {"aws:SecureTransport": "false"}}
    queue.api.set_queue_attributes(QueueUrl=queue.url, Attributes={"Policy": policy(refusal)})
    sender = Probe(emulator, {"Action": "sqs:SendMessage", "Resource": queue.arn}).client("sqs", "eu-west-1")
    queue.send({"n": 1}, through=sender)
    assert queue.receive() == [{"n": 1}]
    entry = {"Id": "0", "MessageBody": "{}", "MessageGroupId": "b", "MessageDeduplicationId": "b"}
    assert len(sender.send_message_batch(QueueUrl=queue.url, Entries=[entry])["Successful"]) == 1
    with pytest.raises(ClientError, match="AccessDenied"):
        other.send({"n": 1}, through=sender)


def test_a_cluster_role_is_held_to_its_partitions(emulator: Emulator, apps: Apps) -> None:
    table = Table(emulator, "inferfleet-main-state").name
    grants = [each for each in apps["sample"].cluster("eu-west-1").statements("survey") if "Condition" in each]
    db = Probe(emulator, *json.loads(json.dumps(grants).replace(HOME, aws.ACCOUNT))).client("dynamodb")
    own = {"pk": {"S": "observation#eu-west-1"}}
    reads = [
        lambda key: db.get_item(TableName=table, Key=key),
        lambda key: db.batch_get_item(RequestItems={table: {"Keys": [{"pk": {"S": "fault#eu-west-1"}}, key]}}),
        lambda key: db.query(
            TableName=table,
            KeyConditionExpression="#k = :v",
            ExpressionAttributeNames={"#k": "pk"},
            ExpressionAttributeValues={":v": key["pk"]},
        ),
    ]
    writes = [
        lambda key: db.put_item(TableName=table, Item=key),
        lambda key: db.delete_item(TableName=table, Key=key),
        lambda key: db.transact_write_items(
            TransactItems=[
                {"Put": {"TableName": table, "Item": item}} for item in ({"pk": {"S": "fault#eu-west-1"}}, key)
            ]
        ),
    ]
    assigned, foreign = {"pk": {"S": "assignment#eu-west-1"}}, {"pk": {"S": "observation#us-east-1"}}
    for calls, permitted, refused in ((reads, [own, assigned], [foreign]), (writes, [own], [assigned, foreign])):
        for call in calls:
            for key in permitted:
                call(key)
            for key in refused:
                with pytest.raises(ClientError, match="AccessDenied"):
                    call(key)


class Machine:
    """The stack's own state machine, calling a probe."""

    def __init__(self, emulator: Emulator, apps: Apps, **changes: Any) -> None:
        self.api, self.step = emulator.client("stepfunctions"), Probe(emulator)
        (machine,) = apps["sample"].control.all("StepFunctions::StateMachine")
        definition = json.loads(machine["DefinitionString"])
        task = definition["States"]["Step"]
        task["Arguments"]["FunctionName"] = self.step.arn
        task["TimeoutSeconds"] = changes.get("timeout", task["TimeoutSeconds"])
        task["Retry"][-1] |= changes.get("retry", {})
        self.arn = self.api.create_state_machine(
            name=unique(), definition=json.dumps(definition), roleArn=self.step.role
        )["stateMachineArn"]

    def start(self, endpoint: str, rollout: str = "r") -> None:
        given = json.dumps({"endpoint": endpoint, "rollout": rollout})
        self.execution = self.api.start_execution(stateMachineArn=self.arn, name="run", input=given)["executionArn"]

    def answer(self, turn: int, done: bool) -> None:
        token = eventually(lambda: self.step.events()[turn:])[0]["token"]
        self.api.send_task_success(taskToken=token, output=json.dumps({"done": done}))

    def outcome(self) -> Json:
        eventually(lambda: self.api.describe_execution(executionArn=self.execution)["status"] != "RUNNING")
        return self.api.describe_execution(executionArn=self.execution)


def test_the_machine_loops_until_done_even_if_answered_before_step_returns(
    emulator: Emulator, apps: Apps, gate: Path
) -> None:
    machine = Machine(emulator, apps)
    machine.start("hold", str(gate))
    machine.answer(0, done=False)
    gate.touch()
    machine.answer(1, done=True)
    assert machine.outcome()["status"] == "SUCCEEDED"
    first, second = machine.step.events()
    assert first.pop("token") != second.pop("token")
    assert first == second == {"endpoint": "hold", "rollout": str(gate), "execution": "run"}


def test_the_machine_asks_again_when_a_token_times_out(emulator: Emulator, apps: Apps) -> None:
    machine = Machine(emulator, apps, timeout=1, retry={"MaxAttempts": 0})
    machine.start("e")
    machine.answer(1, done=True)
    assert machine.outcome()["status"] == "SUCCEEDED"


def test_a_failing_step_is_retried_and_its_execution_reported(emulator: Emulator, apps: Apps, probe: Probe) -> None:
    machine, events = Machine(emulator, apps, retry={"MaxAttempts": 1}), emulator.client("events")
    (pattern,) = (rule["EventPattern"] for rule in apps["sample"].control.all("Events::Rule") if "EventPattern" in rule)
    pattern = {**pattern, "detail": {**pattern["detail"], "stateMachineArn": [machine.arn]}}
    events.put_rule(Name=probe.name, EventPattern=json.dumps(pattern))
    events.put_targets(Rule=probe.name, Targets=[{"Id": "a", "Arn": probe.arn}])
    machine.start("raise")
    assert machine.outcome()["error"] == "LookupError"
    assert len(machine.step.events()) == 2
    (event,) = eventually(probe.events)
    assert (event["detail"]["status"], json.loads(event["detail"]["input"])["endpoint"]) == ("FAILED", "raise")


@pytest.mark.slow
def test_a_schedule_fires_on_time(emulator: Emulator, probe: Probe) -> None:
    events, made = emulator.client("events"), time.monotonic()
    events.put_rule(Name=probe.name, ScheduleExpression="rate(1 minute)")
    events.put_targets(Rule=probe.name, Targets=[{"Id": "a", "Arn": probe.arn, "Input": '{"sweep": true}'}])
    assert eventually(probe.events, 75) == [{"sweep": True}]
    assert 58 < time.monotonic() - made < 61.5


def token_url(credentials: Credentials, cluster: str | None = "main", action: str = "GetCallerIdentity") -> str:
    url = f"https://sts.eu-west-1.amazonaws.com/?Action={action}&Version=2011-06-15"
    request = AWSRequest("GET", url, headers={"x-k8s-aws-id": cluster} if cluster else {})
    SigV4QueryAuth(credentials, "sts", "eu-west-1", expires=60).add_auth(request)
    return request.url


@pytest.mark.parametrize(("minutes", "valid"), [(0, True), (14, True), (16, False), (-16, False)])
def test_a_token_names_its_role_for_fifteen_minutes(
    emulator: Emulator, probe: Probe, monkeypatch: pytest.MonkeyPatch, minutes: int, valid: bool
) -> None:
    credentials = probe.credentials()
    then = datetime.datetime.now(datetime.UTC) - datetime.timedelta(minutes=minutes)
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: then)
    assert aws.caller_arn(token_url(credentials), "main", emulator.env) == (probe.role if valid else None)


def test_a_bad_token_names_nobody(emulator: Emulator, probe: Probe) -> None:
    good = probe.credentials()
    for url in (
        token_url(good, "another-cluster"),
        token_url(good, None),
        token_url(good, action="GetSessionToken"),
        token_url(Credentials(good.access_key, "wrong", good.token)),
        token_url(Credentials("test", "test")),
        token_url(good).partition("&X-Amz-Signature")[0],
        token_url(good).replace("sts.eu-west-1.amazonaws.com", f"127.0.0.1:{emulator.port}"),
        token_url(good) + " é",
        "https://[",
        "",
    ):
        assert aws.caller_arn(url, "main", emulator.env) is None, url
