"""The CLI asks for something that no item write can do."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from inferfleet.decide.control.plan import Pruned
from inferfleet.flows.control import operate
from inferfleet.model.base import Json
from inferfleet.model.state.requests import CacheJob
from inferfleet_lambdas.wiring import control


def handler(event: Json, context: LambdaContext) -> Json:
    match event:
        case {"plan": dict(item)}:
            return operate.plan_item(control(), item)
        case {"place": dict(item)}:
            return operate.preview_item(control(), item)[0].model_dump(mode="json")
        case {"clusters": True}:
            return operate.list_clusters(control())
        case {"order": str(order), "region": str(region)}:
            return operate.order_cluster(control(), region, order)
        case {"weights": True}:
            return operate.weight_stores(control())
        case {"upkeep": dict(job), "region": str(region), "id": str(errand)}:
            return operate.ask_upkeep(control(), region, errand, CacheJob.model_validate(job))
        case {"checkup": list(regions)}:
            return operate.check_clusters(control(), regions)
        case {"cluster_settings": True}:
            return control().settings.model_dump(mode="json", include={"clusters"}, exclude_unset=True)
        case {"check_drift": True}:
            return operate.check_drift(control())
        case {"prune": str(name), "regions": list(regions), "rowless": bool(rowless)}:
            return operate.prune(control(), name, Pruned(regions, rowless))
    raise ValueError("an unknown request; is the CLI newer than the installation?")
