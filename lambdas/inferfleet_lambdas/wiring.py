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
    dynamodb, start_pin = client(session, "dynamodb", home), _starter(session, home, "pin")
    return Control(
        settings=names.settings,
        items=Items(dynamodb, names.endpoints_table),
        state=ControlState(Records(dynamodb, names.state_table)),
        queues=Queues(session, names),
        executions=Executions(client(session, "stepfunctions", home), names),
        start_pin=lambda call: start_pin(call.model_dump()),
    )


@cache
def cluster_context() -> ClusterContext:
    names, session, region = resources(), boto3.Session(), os.environ["AWS_REGION"]
    settings = names.settings
    at_home, cluster_id = session, settings.cluster_in[region]
    if settings.account_of(cluster_id) != settings.account:
        at_home = assuming(session, names.arn("iam", f"role/{names.home_role(cluster_id)}"))
    records = Records(client(at_home, "dynamodb", settings.home_region), names.state_table)
    start_survey = _starter(session, region, "survey")
    return ClusterContext(
        settings=settings,
        cluster_id=cluster_id,
        kube=Kube(Eks(session, region, settings.clusters[cluster_id])),
        state=ClusterState(records, cluster_id),
        lease=Lease(records, cluster_id),
        queue=Queue(session, names, cluster_id),
        aws=clients_of(session),
        start_survey=partial(start_survey, {}),
        pass_to_survey=lambda request_id: start_survey({"request": request_id}),
    )
