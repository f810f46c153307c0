"""Builds what the control stack's handlers work with, once per process."""

from functools import cache

import boto3

from inferfleet.adapters.aws.clients import client, lazy_client
from inferfleet.adapters.aws.executions import Executions
from inferfleet.adapters.aws.queues import Queues
from inferfleet.adapters.store.control_state import ControlState
from inferfleet.adapters.store.items import Items
from inferfleet.adapters.store.records import Records
from inferfleet.flows.control.converge import Control
from inferfleet_lambdas.installation import resources, starter


@cache
def control() -> Control:
    names, session = resources(), boto3.Session()
    home = names.settings.home_region
    dynamodb, start_pin = client(session, "dynamodb", home), starter(session, home, names.function("pin"))
    return Control(
        settings=names.settings,
        items=Items(dynamodb, names.endpoints_table),
        state=ControlState(Records(dynamodb, names.state_table)),
        queues=Queues(session, names),
        executions=Executions(lazy_client(session, "stepfunctions", home), names),
        start_pin=lambda call: start_pin(call.model_dump()),
    )
