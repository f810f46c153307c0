"""The rollout state machine's executions."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from botocore.exceptions import ClientError

from inferfleet.adapters.aws.clients import error_code
from inferfleet.model.resources import Resources


@contextmanager
def _token_may_be_stale() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if error_code(error) not in ("TaskTimedOut", "TaskDoesNotExist", "InvalidToken"):
            raise


class Executions:
    def __init__(self, stepfunctions: Any, resources: Resources) -> None:
        self._client, self._resources = stepfunctions, resources

    def start(self, execution: str, endpoint: str, rollout: str) -> None:
        try:
            self._client.start_execution(
                stateMachineArn=self._resources.arn("states", f"stateMachine:{self._resources.state_machine}"),
                name=execution,
                input=json.dumps({"endpoint": endpoint, "rollout": rollout}),
            )
        except ClientError as error:
            if error_code(error) != "ExecutionAlreadyExists":
                raise

    def answer(self, token: str, *, done: bool) -> None:
        """Lets a waiting execution end, or ask for its next step. Someone else may have answered first."""
        with _token_may_be_stale():
            self._client.send_task_success(taskToken=token, output=json.dumps({"done": done}))

    def keep_waiting(self, token: str) -> None:
        with _token_may_be_stale():
            self._client.send_task_heartbeat(taskToken=token)

    def status(self, execution: str) -> str | None:
        arn = self._resources.arn("states", f"execution:{self._resources.state_machine}:{execution}")
        try:
            return str(self._client.describe_execution(executionArn=arn)["status"])
        except ClientError as error:
            if error_code(error) == "ExecutionDoesNotExist":
                return None
            raise
