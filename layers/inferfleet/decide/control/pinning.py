"""Gets each `model_source` pinned before its revision is made, without waiting for that here."""

import re

from inferfleet.decide.control.world import World
from inferfleet.model.api.spec import Spec
from inferfleet.model.api.weights import is_s3
from inferfleet.model.failure import Code, Failure, FailureError, failure
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.pins import Pin, Pinned, PinRequest
from inferfleet.weights.manifest import Manifest

# Longer than the function that pins may run.
LOST_SECONDS = 150
RETRY_SWEEPS = 2
# The hub answers so for a private model too, which the pod's own token may open.
_PERHAPS_PRIVATE = (Code.WEIGHTS_NOT_FOUND, Code.WEIGHTS_ACCESS_DENIED)


class PinPendingError(Exception):
    pass


def pin_request(spec: Spec) -> PinRequest | None:
    if spec.model_source is None or spec.weights.mode == "disabled":
        return None
    files = spec.weights.files or list(spec.engine.weight_files)
    return PinRequest(source=spec.model_source, files=files, refresh=spec.weights.refresh)


def _engine_may_try(endpoint: Endpoint, spec: Spec, cause: Failure) -> bool:
    source, serving = spec.model_source or "", endpoint.pin(endpoint.good)
    if serving and serving.identity and serving.request.source == source:
        return False
    if spec.weights.mode != "preferred":
        return False
    if is_s3(source):
        return cause.retryable and (spec.engine.s3_flags is not None or not spec.engine.model_flags)
    names_commit = re.search(r"@[0-9a-f]{40}$", source) is not None
    return cause.retryable or cause.code in _PERHAPS_PRIVATE or (cause.code is Code.WEIGHTS_GATED and names_commit)


def _outcome(endpoint: Endpoint, spec: Spec, request: PinRequest, world: World) -> Pin:
    if not world.settings.weights.allows(request.source):
        why = failure(Code.WEIGHTS_UNAVAILABLE, "its bucket is not in the installation's weights.allowed_buckets")
        return Pin(request=request, asked_at=0, failure=why)
    pin = endpoint.pins.get(request.key)
    waited = world.now - pin.asked_at if pin else 0
    failed = pin and pin.failure and not _engine_may_try(endpoint, spec, pin.failure)
    lost = pin and not (pin.identity or pin.failure) and waited > LOST_SECONDS
    # A failed pin is tried again, since a missing upload or grant is mended outside the item.
    if pin is None or lost or (failed and waited > RETRY_SWEEPS * world.settings.timings.sweep_seconds):
        pin = endpoint.pins[request.key] = Pin(request=request, asked_at=world.now, failure=pin and pin.failure)
        world.pin_requests.append(request)
    return pin


def pins_for(endpoint: Endpoint, specs: list[Spec], world: World) -> list[Pin | None]:
    """For each spec its pin, whose failure, if any, means that the engine loads the source itself."""
    requests = [pin_request(spec) for spec in specs]
    endpoint.wanted_pins = [request.key for request in requests if request]
    pins = [
        _outcome(endpoint, spec, request, world) if request else None
        for spec, request in zip(specs, requests, strict=True)
    ]
    for spec, pin in zip(specs, pins, strict=True):
        if pin and pin.failure and not _engine_may_try(endpoint, spec, pin.failure):
            gated = "; name a token in the settings' weights.token_secret_arn, or a commit: org/model@COMMIT"
            advice = gated if pin.failure.code is Code.WEIGHTS_GATED else ""
            raise FailureError(pin.failure.code, f"spec.model_source: {pin.failure.message}{advice}")
    if any(pin and not (pin.identity or pin.failure) for pin in pins) and not world.previewing:
        raise PinPendingError
    return pins


def take_pinned(endpoint: Endpoint, pinned: Pinned, world: World) -> None:
    """The first manifest stands, however often a pin was asked for."""
    pin = endpoint.pins.get(pinned.key)
    if pin is None or pin.identity:
        return
    if pinned.manifest is None:
        endpoint.pins[pinned.key] = pin.model_copy(update={"failure": pinned.failure})
    else:
        keep_manifest(endpoint, pin.request, pinned.manifest, world)


def keep_manifest(endpoint: Endpoint, request: PinRequest, text: str, world: World) -> None:
    manifest = Manifest.loads(text)
    endpoint.pins[request.key] = Pin(
        request=request, asked_at=world.now, identity=manifest.identity, size=manifest.size
    )
    world.store_manifest(endpoint, manifest.identity, text)
