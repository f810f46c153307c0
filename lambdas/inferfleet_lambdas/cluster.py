"""Builds what a cluster stack's handlers work with, once per process."""

import os
from functools import cache, partial

import boto3

from inferfleet.adapters.aws.clients import assuming, client, clients_of
from inferfleet.adapters.aws.eks import Eks
from inferfleet.adapters.aws.queues import Queue
from inferfleet.adapters.kubernetes.kube import Kube
from inferfleet.adapters.store.cluster_state import ClusterState
from inferfleet.adapters.store.lease import Lease
from inferfleet.adapters.store.records import Records
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.model.regions import sts_region
from inferfleet.model.resources import CLUSTER_VARIABLE, ROUTER_FOLDER
from inferfleet_lambdas.installation import code_folder, resources, starter


@cache
def cluster_context() -> ClusterContext:
    names, session, region = resources(), boto3.Session(), os.environ["AWS_REGION"]
    settings = names.settings
    at_home, cluster_id = session, os.environ.get(CLUSTER_VARIABLE, region)
    if settings.account_of(cluster_id) != settings.account:
        role = names.arn("iam", f"role/{names.home_role(cluster_id)}")
        at_home = assuming(session, role, sts_region(region, settings.home_region))
    records = Records(client(at_home, "dynamodb", settings.home_region), names.state_table)
    start_survey = starter(session, region, names.function("survey", cluster_id))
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
        router_parts={folder.name: folder for folder in sorted(code_folder().glob(f"{ROUTER_FOLDER}/*"))},
    )
