"""Pins a source, apart from the streams, and hands the result to its endpoint."""

from collections.abc import Callable

from botocore.exceptions import BotoCoreError, ClientError

from inferfleet.adapters.aws.sources import Bounds, Sources
from inferfleet.adapters.log import log_error
from inferfleet.flows.control.converge import Control
from inferfleet.model.api.weights import MOST_FILES
from inferfleet.model.failure import Code, FailureError, failure
from inferfleet.model.quantities import quantity
from inferfleet.model.state.pins import Pinned, PinRequest


def _pinned(control: Control, sources: Callable[[str], Sources], request: PinRequest) -> Pinned:
    limit = control.settings.weights.max_model_size
    bounds = Bounds(max_files=MOST_FILES, max_bytes=int(quantity(limit)) if limit else None)
    try:
        return Pinned(
            key=request.key, manifest=sources(request.source).pin(request.source, bounds, request.files).dumps()
        )
    except FailureError as error:
        return Pinned(key=request.key, failure=error.failure)
    except (BotoCoreError, ClientError) as error:
        log_error("could not read the hub's token", error)
        return Pinned(key=request.key, failure=failure(Code.WEIGHTS_GATED, "weights.token_secret_arn cannot be read"))


def pin(control: Control, sources: Callable[[str], Sources], name: str, request: PinRequest) -> None:
    if control.settings.weights.allows(request.source):
        control.converge(name, _pinned(control, sources, request))
