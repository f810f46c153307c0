"""The rollout state machine: call `step`, sleep on a task token until the next step is due, repeat."""

import json

from aws_cdk import Duration
from aws_cdk import aws_iam as iam
from aws_cdk import aws_stepfunctions as sfn
from constructs import Construct

from inferfleet.model.base import Json
from inferfleet.model.resources import Resources
from inferfleet_stacks.handler import Handler
from inferfleet_stacks.nag import acknowledge
from inferfleet_stacks.triggers import sweep_minutes

# A task whose token is lost times out after six hours, and `step` is called again. A rollout that waits for a week
# so repeats the task 28 times, which is far inside an execution's limit on history.
TOKEN_TIMEOUT = Duration.hours(6)
# Every resync tells a waiting task that it is still wanted. One that misses this many times out too, and that is how
# executions end on `cdk destroy`: a state machine is not deleted until each has made a further transition.
MISSED_HEARTBEATS = 4


def definition(resources: Resources, timeout_seconds: float) -> Json:
    step = {
        "Type": "Task",
        "Resource": f"arn:{resources.partition}:states:::lambda:invoke.waitForTaskToken",
        "Arguments": {
            "FunctionName": resources.function_arn("step"),
            "Payload": {
                "endpoint": "{% $states.context.Execution.Input.endpoint %}",
                "rollout": "{% $states.context.Execution.Input.rollout %}",
                "execution": "{% $states.context.Execution.Name %}",
                "token": "{% $states.context.Task.Token %}",
            },
        },
        "TimeoutSeconds": timeout_seconds,
        "HeartbeatSeconds": MISSED_HEARTBEATS * 60 * sweep_minutes(resources.settings.timings),
        "Retry": [
            {"ErrorEquals": ["States.Timeout"], "MaxAttempts": 0},
            {
                "ErrorEquals": ["States.ALL"],
                "IntervalSeconds": 1,
                "BackoffRate": 2,
                "MaxDelaySeconds": 60,
                "MaxAttempts": 10,
                "JitterStrategy": "FULL",
            },
        ],
        "Catch": [{"ErrorEquals": ["States.Timeout"], "Next": "Step"}],
        "Next": "Done?",
    }
    choice = {"Type": "Choice", "Choices": [{"Condition": "{% $states.input.done %}", "Next": "Done"}]}
    return {
        "QueryLanguage": "JSONata",
        "StartAt": "Step",
        "States": {"Step": step, "Done?": {**choice, "Default": "Step"}, "Done": {"Type": "Succeed"}},
    }


class Rollout(Construct):
    def __init__(self, scope: Construct, resources: Resources, step: Handler) -> None:
        super().__init__(scope, "Rollout")
        self._resources = resources
        # The ARN is built from the name, because `step` may start executions and a reference would be circular.
        self.arn = resources.arn("states", f"stateMachine:{resources.state_machine}")
        role = iam.Role(self, "Role", assumed_by=iam.ServicePrincipal("states.amazonaws.com"))
        role.add_to_principal_policy(
            iam.PolicyStatement(actions=["lambda:InvokeFunction"], resources=[step.function.function_arn])
        )
        machine = sfn.StateMachine(
            self,
            "Machine",
            state_machine_name=resources.state_machine,
            state_machine_type=sfn.StateMachineType.STANDARD,
            definition_body=sfn.DefinitionBody.from_string(
                json.dumps(definition(resources, int(TOKEN_TIMEOUT.to_seconds())))
            ),
            role=role,
        )
        acknowledge(machine, "SF1", "A Standard machine keeps its history for 90 days, and `step` logs each decision.")
        acknowledge(machine, "SF2", "A trace would show one function, called again and again for up to days.")

    def let_drive(self, handler: Handler) -> None:
        handler.allow(["states:StartExecution"], [self.arn])
        handler.allow_matching(
            ["states:SendTaskSuccess", "states:SendTaskHeartbeat"],
            "*",
            "These have no resource type; the task token is the authority.",
        )
        handler.allow_matching(
            ["states:DescribeExecution"],
            self._resources.arn("states", f"execution:{self._resources.state_machine}:*"),
            "Executions of this one machine; they are named at run time.",
        )
