"""ministack, corrected where it differs from AWS in a way that inferfleet would notice.

Only this module and the two that it installs touch ministack's internals. Tests depend on each correction.
"""

import json
import logging
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ministack import app
from ministack.core import concurrency, iam_actions, lambda_runtime, responses
from ministack.services import dynamodb, eventbridge, lambda_svc, s3, stepfunctions
from ministack.services.cloudformation import changesets, provisioners

from inferfleet.model.base import Json
from inferfleet_sandbox.aws.calls import CallLog
from inferfleet_sandbox.aws.environment import LOOPBACK
from inferfleet_sandbox.aws.interception import Interception
from inferfleet_sandbox.aws.load_balancers import describe_load_balancers
from inferfleet_sandbox.aws.workers import Function, Workers
from inferfleet_sandbox.folder import Folder

log = logging.getLogger(__name__)

# Only for what no write announces, such as a message whose visibility timeout has run out.
IDLE_SECONDS = 0.5
RETRY_SECONDS = 0.1
# For a trigger with no limit, where Lambda would run one batch for each message group.
FIFO_BATCHES = 4


def run_functions_like_lambda(logs: Path, calls: CallLog) -> None:
    """ministack's workers see its site-packages, lose an error's type, die of it, and idle 50 ms after each call."""
    workers = Workers(logs)

    def execute(record: Json, event: Any, request_id: str) -> Json:
        config = record.get("config") or record
        region = config["FunctionArn"].split(":")[3]
        env = {
            **config.get("Environment", {}).get("Variables", {}),
            **lambda_runtime.execution_credentials(config),
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{os.environ['GATEWAY_PORT']}",
            "AWS_REGION": region,
            "AWS_DEFAULT_REGION": region,
            "AWS_LAMBDA_FUNCTION_NAME": config["FunctionName"],
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(config["MemorySize"]),
            "_HANDLER": config["Handler"],
        }
        layers = tuple(lambda_svc._resolve_layer_zip(layer) for layer in config.get("Layers", []))
        function = Function(config["FunctionArn"], record["code_zip"], layers, env, float(config["Timeout"]))
        return workers.invoke(function, event, request_id, cold=calls.faults().cold)

    lambda_svc._execute_function_warm = execute
    # Logs go to files. ministack would also make a deleted log group again, which the functions' roles do not allow.
    lambda_svc._emit_lambda_logs = lambda_svc._emit_lambda_metrics = lambda *_, **__: None


def poll_each_source_apart(calls: CallLog) -> None:
    """ministack serves every stream and queue from one thread, which naps, and runs one FIFO batch at a time."""
    own = threading.local()
    all_mappings = lambda_svc._iter_all_esms

    def serve(account: str, region: str, uuid: str, wake: threading.Event) -> None:
        responses.set_request_account_id(account)
        responses.set_request_region(region)
        while mapping := lambda_svc._esms.get(uuid):
            wake.clear()
            own.mapping = (account, region, mapping)
            try:
                is_stream = ":dynamodb:" in mapping["EventSourceArn"]
                busy = _read_stream(mapping) if is_stream else lambda_svc._poll_sqs()
            except Exception:
                log.exception("could not poll %s", mapping["EventSourceArn"])
                busy = False
            if not busy:
                wake.wait()

    def dispatch() -> None:
        wakes: dict[str, threading.Event] = {}
        while True:
            concurrency.esm_wake.clear()
            for account, region, mapping in all_mappings():
                if (uuid := mapping["UUID"]) not in wakes:
                    wakes[uuid] = threading.Event()
                    threading.Thread(target=serve, args=(account, region, uuid, wakes[uuid]), daemon=True).start()
            for wake in wakes.values():
                wake.set()
            concurrency.esm_wake.wait(IDLE_SECONDS)

    lambda_svc._poll_loop = dispatch
    lambda_svc._iter_all_esms = lambda: [own.mapping]
    lambda_svc._sqs_esm_concurrency = lambda *_: calls.faults().batches or _most_batches(own.mapping[2])


def _most_batches(mapping: Json) -> int:
    return int((mapping.get("ScalingConfig") or {}).get("MaximumConcurrency") or FIFO_BATCHES)


def _read_stream(mapping: Json) -> bool:
    table = mapping["EventSourceArn"].split("/")[1]
    function, _ = lambda_svc._get_func_record_for_qualifier(mapping["FunctionName"], mapping.get("Qualifier"))
    if not function or not mapping.get("Enabled", True):
        return False
    positions, uuid = lambda_svc._dynamodb_stream_positions, mapping["UUID"]
    lambda_svc._init_stream_position(uuid, mapping["EventSourceArn"], mapping.get("StartingPosition"))
    position = max(positions[uuid], dynamodb.stream_start_position(table))
    records = dynamodb.stream_records_since(table, position, mapping.get("BatchSize", 100))
    positions[uuid] = position + len(records)
    _deliver(mapping, function, lambda_svc._apply_filter_criteria(records, mapping))
    return bool(records)


def _deliver(mapping: Json, function: Json, records: list[Json]) -> None:
    """ministack ignores a stream handler's `batchItemFailures`, bisection and the retry limit."""
    limit, failures = mapping.get("MaximumRetryAttempts", -1), 0
    while records and mapping.get("Enabled", True):
        result = lambda_svc._execute_function(function, {"Records": records})
        if not result.get("error"):
            reports = "ReportBatchItemFailures" in mapping.get("FunctionResponseTypes", [])
            failed = reports and isinstance(result["body"], dict) and result["body"].get("batchItemFailures")
            if not failed:
                return
            numbers = [record["dynamodb"]["SequenceNumber"] for record in records]
            named = [entry.get("itemIdentifier") for entry in failed]
            records = records[min(numbers.index(number) if number in numbers else 0 for number in named) :]
        if len(records) > 1 and mapping.get("BisectBatchOnFunctionError"):
            _deliver(mapping, function, records[: len(records) // 2])
            records = records[len(records) // 2 :]
        elif failures == limit:
            source = mapping["EventSourceArn"]
            lambda_svc._send_ddb_stream_failure_record(
                mapping, function, records, source, result, "RetryAttemptsExhausted"
            )
            return
        else:
            time.sleep(RETRY_SECONDS * 2 ** min(failures, 5))
            failures += 1


def count_loopback_as_tls() -> None:
    """The emulator speaks plain HTTP where an SDK would use TLS, and the queues' policies refuse plain HTTP."""
    pin = app.pin_request_origin
    app.pin_request_origin = lambda source_ip, _secure: pin(source_ip, True)


def enforce_leading_keys() -> None:
    """ministack never sets `dynamodb:LeadingKeys`, so a `ForAllValues` condition on it allows every partition."""
    original = iam_actions.dynamodb_service_context

    def context(body: bytes) -> Json:
        try:
            keys = list(_leading_keys(json.loads(body)))
        except (ValueError, LookupError, TypeError, AttributeError):
            # A malformed request, which DynamoDB itself will refuse with a better message.
            keys = []
        return {**original(body), **({"dynamodb:LeadingKeys": keys} if keys else {})}

    iam_actions.dynamodb_service_context = context


def _leading_keys(request: Json) -> Iterator[str]:
    for entry in request.get("TransactItems", []):
        for operation in entry.values():
            yield from _leading_keys(operation)
    for table, batch in request.get("RequestItems", {}).items():
        reads = isinstance(batch, dict)
        parts = [{"Key": key} for key in batch["Keys"]] if reads else [p for write in batch for p in write.values()]
        for part in parts:
            yield from _leading_keys({**part, "TableName": table})
    if "TableName" not in request:
        return
    schema = dynamodb._tables[request["TableName"].rpartition("/")[2]]["KeySchema"]
    name = next(key["AttributeName"] for key in schema if key["KeyType"] == "HASH")
    if attributes := request.get("Key") or request.get("Item"):
        yield from attributes[name].values()
    for operands in re.findall(r"([#:\w]+)\s*=\s*([#:\w]+)", request.get("KeyConditionExpression", "")):
        attribute, value = sorted(operands, key=lambda operand: operand.startswith(":"))
        if request.get("ExpressionAttributeNames", {}).get(attribute, attribute) == name:
            yield from request["ExpressionAttributeValues"][value].values()


def authorize_batches_as_single_messages() -> None:
    """ministack asks for `sqs:SendMessageBatch`, which IAM does not have: `sqs:SendMessage` covers it."""
    original = iam_actions.extract_iam_action

    def action(*request: Any) -> Any:
        found = original(*request)
        return "sqs:SendMessage" if found == "sqs:SendMessageBatch" else found

    iam_actions.extract_iam_action = action


def fail_tasks_whose_function_fails() -> None:
    """With a task token, ministack drops the function's error and waits out the task's timeout."""
    own = threading.local()
    wait_for_token, call = stepfunctions._invoke_with_callback, stepfunctions._call_lambda

    def waiting(resource: str, arguments: Any, token: str, state: Json) -> Any:
        own.token = token
        return wait_for_token(resource, arguments, token, state)

    def calling(function: str, event: Any) -> Any:
        try:
            return call(function, event)
        except stepfunctions._ExecutionError as error:
            task = stepfunctions._task_tokens.get(getattr(own, "token", None))
            if task and not task["event"].is_set():
                task["error"] = {"Error": error.error, "Cause": error.cause}
                task["event"].set()
            raise

    stepfunctions._invoke_with_callback, stepfunctions._call_lambda = waiting, calling


def fire_schedules_on_time() -> None:
    """ministack looks at its schedules every 10 s, which is longer than the sandbox's sweeps are apart."""
    eventbridge._SCHEDULER_TICK_INTERVAL = 0.2


def read_ranges_of_versions() -> None:
    """ministack ignores `Range` when a version is named, and sends the whole object."""
    get = s3._get_object

    def getting(bucket: str, key: str, headers: Json, query: Json | None = None) -> Any:
        status, answer, body = get(bucket, key, headers, query)
        if status != 200 or not headers.get("range"):
            return status, answer, body
        if (span := s3._parse_range(headers["range"], len(body))) is None:
            return s3._error("InvalidRange", "The requested range is not satisfiable", 416, f"/{bucket}/{key}")
        first, last = span
        # A checksum is of the whole object.
        answer = {name: value for name, value in answer.items() if not name.lower().startswith("x-amz-checksum")}
        answer |= {"Content-Length": str(last - first + 1), "Content-Range": f"bytes {first}-{last}/{len(body)}"}
        return 206, answer, body[first : last + 1]

    s3._get_object = getting


def give_tables_their_ttl_and_backups() -> None:
    """ministack's CloudFormation ignores both. As on AWS, where it takes days, no row expires while anyone looks."""
    handlers = provisioners._RESOURCE_HANDLERS["AWS::DynamoDB::Table"]
    create = handlers["create"]

    def creating(logical_id: str, properties: Json, stack: str) -> Any:
        made, table = create(logical_id, properties, stack), {"TableName": properties.get("TableName")}
        if "TimeToLiveSpecification" in properties:
            dynamodb._update_ttl(table | {"TimeToLiveSpecification": properties["TimeToLiveSpecification"]})
        if recovery := properties.get("PointInTimeRecoverySpecification"):
            dynamodb._update_continuous_backups(table | {"PointInTimeRecoverySpecification": recovery})
        return made

    class HiddenFromTheReaper(responses.AccountRegionScopedDict):  # type: ignore[misc]
        all_items = staticmethod(tuple)

    handlers["create"], dynamodb._ttl_settings = creating, HiddenFromTheReaper()


def import_what_a_stack_left() -> None:
    """ministack cannot import a bus, and finds the name of a bucket that it is importing taken."""
    provisioners.s3_bucket_name_conflict = lambda _name: None
    kind = "AWS::Events::EventBus"
    changesets._IMPORT_LOOKUPS[kind] = (("Name",), lambda name: None if name in eventbridge._event_buses else "no bus")
    provisioners._RESOURCE_HANDLERS[kind]["import"] = lambda identifier: (
        identifier["Name"],
        identifier | {"Arn": eventbridge._event_buses[identifier["Name"]]["Arn"]},
    )


def main() -> None:
    directory = Path(sys.argv.pop())
    calls = CallLog(directory)
    run_functions_like_lambda(directory / "lambda", calls)
    Interception(calls).install()
    describe_load_balancers(Folder(directory.parent))
    poll_each_source_apart(calls)
    count_loopback_as_tls()
    enforce_leading_keys()
    authorize_batches_as_single_messages()
    fail_tasks_whose_function_fails()
    fire_schedules_on_time()
    read_ranges_of_versions()
    give_tables_their_ttl_and_backups()
    import_what_a_stack_left()
    app.main()


if __name__ == "__main__":
    main()
