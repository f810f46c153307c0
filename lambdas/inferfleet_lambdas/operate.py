"""The CLI asks for something that no item write can do."""

from typing import Literal

from aws_lambda_powertools.utilities.parser import parse
from aws_lambda_powertools.utilities.typing import LambdaContext
from pydantic import BaseModel

from inferfleet.decide.control.signals import Pruned
from inferfleet.flows.control import keys, operate
from inferfleet.model.api.keys import KeyName
from inferfleet.model.base import Json
from inferfleet.model.state.requests import CacheJob
from inferfleet.model.state.router import ApiKey
from inferfleet_lambdas.control import control


class OperateEvent(BaseModel):
    """Each request sets one of the fields up to `prune`, and those after it that it needs."""

    plan: Json | None = None
    place: Json | None = None
    clusters: bool = False
    order: Literal["cordon", "uncordon", "drain"] | None = None
    weights: bool = False
    cache_job: CacheJob | None = None
    doctor: list[str] | None = None
    cluster_settings: bool = False
    check_drift: bool = False
    check: str | None = None
    list_keys: bool = False
    create_key: KeyName | None = None
    revoke_key: KeyName | None = None
    prune: str | None = None
    region: str = ""
    id: str = ""
    regions: list[str] = []
    rowless: bool = False
    key: ApiKey = ApiKey()


def handler(event: Json, context: LambdaContext) -> Json:
    match asked := parse(event, OperateEvent):
        case OperateEvent(plan=dict(item)):
            return operate.plan_item(control(), item)
        case OperateEvent(place=dict(item)):
            return operate.preview_item(control(), item)[0].model_dump(mode="json")
        case OperateEvent(clusters=True):
            return operate.list_clusters(control())
        case OperateEvent(order=str(order)):
            return operate.order_cluster(control(), asked.region, order)
        case OperateEvent(weights=True):
            return operate.weight_stores(control())
        case OperateEvent(cache_job=CacheJob() as job):
            return operate.run_cache_job(control(), asked.region, asked.id, job)
        case OperateEvent(doctor=list(regions)):
            return operate.check_clusters(control(), regions)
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
