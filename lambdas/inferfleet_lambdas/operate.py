"""The CLI asks for something that no item write can do."""

import boto3
from aws_lambda_powertools.utilities.parser import parse
from aws_lambda_powertools.utilities.typing import LambdaContext
from pydantic import BaseModel

from inferfleet.adapters.aws.clients import clients_of
from inferfleet.decide.control.signals import Pruned
from inferfleet.flows.control import doctor, keys, operate, orders
from inferfleet.model.api.keys import KeyName
from inferfleet.model.api.moves import Order
from inferfleet.model.base import Json
from inferfleet.model.resources import READ_ALIAS
from inferfleet.model.state.requests import CacheJob
from inferfleet.model.state.router import ApiKey
from inferfleet_lambdas.control import control
from inferfleet_lambdas.installation import resources


class OperateEvent(BaseModel):
    """Each request sets one of the fields up to `prune`, and those after it that it needs."""

    plan: Json | None = None
    admit: list[Json] | None = None
    place: Json | None = None
    clusters: bool = False
    order: Order | None = None
    plan_order: Order | None = None
    moves: list[str] | None = None
    weights: bool = False
    cache_job: CacheJob | None = None
    doctor: list[str] | None = None
    check_tables: bool = False
    tables: bool = False
    cluster_settings: bool = False
    check_drift: bool = False
    check: str | None = None
    list_keys: bool = False
    create_key: KeyName | None = None
    revoke_key: KeyName | None = None
    prune: str | None = None
    cluster: str = ""
    id: str = ""
    regions: list[str] = []
    rowless: bool = False
    key: ApiKey = ApiKey()


# The fields of the requests that change nothing.
_READING = {"plan", "admit", "place", "clusters", "plan_order", "moves", "weights", "doctor", "list_keys", "cluster"}
_READING |= {"check_tables", "tables", "cluster_settings"}


def handler(event: Json, context: LambdaContext) -> Json:
    asked = parse(event, OperateEvent)
    if context.invoked_function_arn.endswith(f":{READ_ALIAS}") and not asked.model_fields_set <= _READING:
        raise PermissionError("this is more than reading, so it needs the OperatorPolicy")
    match asked:
        case OperateEvent(plan=dict(item)):
            return operate.plan_item(control(), item)
        case OperateEvent(admit=list(items)):
            return operate.refusals(control(), items)
        case OperateEvent(place=dict(item)):
            return operate.preview_item(control(), item)[0].model_dump(mode="json")
        case OperateEvent(clusters=True):
            return orders.list_clusters(control())
        case OperateEvent(order=str(order)):
            return orders.order_cluster(control(), asked.cluster, order)
        case OperateEvent(plan_order=str(order)):
            return orders.plan_order(control(), asked.cluster, order)
        case OperateEvent(moves=list(names)):
            return orders.follow_moves(control(), asked.cluster, names)
        case OperateEvent(weights=True):
            return operate.weight_stores(control())
        case OperateEvent(cache_job=CacheJob() as job):
            return operate.run_cache_job(control(), asked.cluster, asked.id, job)
        case OperateEvent(doctor=list(clusters)):
            return operate.check_clusters(control(), clusters)
        case OperateEvent(check_tables=True):
            return {
                "checks": [one.model_dump() for one in doctor.check_tables(clients_of(boto3.Session()), resources())]
            }
        case OperateEvent(tables=True):
            return {"endpoints": resources().endpoints_table, "state": resources().state_table}
        case OperateEvent(cluster_settings=True):
            return control().settings.model_dump(mode="json", include={"clusters"}, exclude_unset=True)
        case OperateEvent(check_drift=True):
            return operate.check_drift(control())
        case OperateEvent(check=str(name)):
            return operate.check_pods(control(), name, asked.regions, asked.id)
        case OperateEvent(list_keys=True):
            return keys.list_keys(control())
        case OperateEvent(create_key=str(name)):
            return keys.create_key(control(), name, asked.key)
        case OperateEvent(revoke_key=str(name)):
            return keys.revoke_key(control(), name)
        case OperateEvent(prune=str(name)):
            return operate.prune(control(), name, Pruned(asked.regions, asked.rowless))
    raise ValueError("an unknown request; is the CLI newer than the installation?")
