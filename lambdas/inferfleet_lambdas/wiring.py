"""Builds what the handlers work with, once per process, from the settings that are deployed beside them."""

import json
import os
from collections.abc import Callable
from functools import cache, partial

import boto3

from inferfleet.adapters.aws.clients import HASTY, assuming, client, clients_of
from inferfleet.adapters.aws.eks import Eks
from inferfleet.adapters.aws.executions import Executions
from inferfleet.adapters.aws.queues import Queue, Queues
from inferfleet.adapters.kubernetes.kube import Kube
from inferfleet.adapters.store.cluster_state import ClusterState
from inferfleet.adapters.store.control_state import ControlState
from inferfleet.adapters.store.items import Items
from inferfleet.adapters.store.lease import Lease
from inferfleet.adapters.store.records import Records
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.flows.control.converge import Control
from inferfleet.model.base import Json
from inferfleet_lambdas.installation import resources


def _starter(session: boto3.Session, region: str, handler: str) -> Callable[[Json], None]:
    functions, name = client(session, "lambda", region, HASTY), resources().function(handler)
    return lambda event: functions.invoke(FunctionName=name, InvocationType="Event", Payload=json.dumps(event))


@cache
def control() -> Control:
    names, session = resources(), boto3.Session()
    home = names.settings.home_region
    dynamodb = client(session, "dynamodb", home)
    return Control(
        settings=names.settings,
        items=Items(dynamodb, names.endpoints_table),
        state=ControlState(Records(dynamodb, names.state_table)),
        queues=Queues(session, names),
        executions=Executions(client(session, "stepfunctions", home), names),
        start_pin=_starter(session, home, "pin"),
    )


@cache
def cluster_context() -> ClusterContext:
    names, session, region = resources(), boto3.Session(), os.environ["AWS_REGION"]
    settings = names.settings
    at_home = session
    if settings.account_of(region) != settings.account:
        at_home = assuming(session, names.arn("iam", f"role/{names.home_role(region)}"))
    records = Records(client(at_home, "dynamodb", settings.home_region), names.state_table)
    start_survey = _starter(session, region, "survey")
    return ClusterContext(
        settings=settings,
        region=region,
        kube=Kube(Eks(session, region, settings.clusters[region])),
        state=ClusterState(records, region),
        lease=Lease(records, region),
        queue=Queue(session, names, region),
        aws=clients_of(session),
        start_survey=partial(start_survey, {}),
        pass_to_survey=lambda errand: start_survey({"errand": errand}),
    )
