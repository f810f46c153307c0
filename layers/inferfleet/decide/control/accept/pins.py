"""Gets each `model_source` pinned before its revision is made. The `pin` function does the slow part."""

import re

from inferfleet.decide.control.accept.catalog import Catalog
from inferfleet.model.api.spec import Spec
from inferfleet.model.api.weights import is_s3
from inferfleet.model.failure import Code, Failure, FailureError, failure
from inferfleet.model.state.pins import Pin, Pinned, PinRequest

# The `pin` function times out before this, so a request that is still unanswered was lost.
LOST_SECONDS = 150
RETRY_SWEEPS = 2
# The hub gives these answers for a private model too, which the pod's own token may open.
_PERHAPS_PRIVATE = (Code.WEIGHTS_NOT_FOUND, Code.WEIGHTS_ACCESS_DENIED)


def _request_of(spec: Spec) -> PinRequest | None:
    if spec.model_source is None or spec.weights.mode == "disabled":
        return None
    files = spec.weights.files or list(spec.engine.weight_files)
    return PinRequest(source=spec.model_source, files=files, refresh=spec.weights.refresh)


def _engine_may_try(catalog: Catalog, spec: Spec, cause: Failure) -> bool:
    """Whether the engine may load a source that could not be pinned. Pinned pods never give way to unpinned ones."""
    record, source = catalog.snapshot.record, spec.model_source or ""
    serving = record.accepted.pin(record.releases.stable)
    if (serving and serving.identity and serving.request.source == source) or spec.weights.mode != "preferred":
        return False
    if is_s3(source):
        return cause.retryable and (spec.engine.s3_flags is not None or not spec.engine.model_flags)
    names_commit = re.search(r"@[0-9a-f]{40}$", source) is not None
    return cause.retryable or cause.code in _PERHAPS_PRIVATE or (cause.code is Code.WEIGHTS_GATED and names_commit)


def _pin_of(catalog: Catalog, spec: Spec, request: PinRequest) -> Pin:
    settings, now = catalog.snapshot.settings, catalog.snapshot.now
    if not settings.weights.allows(request.source):
        why = failure(Code.WEIGHTS_UNAVAILABLE, "its bucket is not in the installation's weights.allowed_buckets")
        return Pin(request=request, asked_at=0, failure=why)
    pin = catalog.pins.get(request.key)
    waited = now - pin.asked_at if pin else 0
    failed = pin and pin.failure and not _engine_may_try(catalog, spec, pin.failure)
    lost = pin and not (pin.identity or pin.failure) and waited > LOST_SECONDS
    # A failed pin is tried again, since a missing upload or grant is mended outside the item.
    if pin is None or lost or (failed and waited > RETRY_SWEEPS * settings.timings.sweep_seconds):
        pin = catalog.pins[request.key] = Pin(request=request, asked_at=now, failure=pin and pin.failure)
        catalog.pin_requests.append(request)
    return pin


def pins_for(catalog: Catalog, specs: list[Spec]) -> list[Pin | None]:
    """Each spec's pin. One that has failed means that the engine loads the source itself."""
    pins = [_pin_of(catalog, spec, request) if (request := _request_of(spec)) else None for spec in specs]
    catalog.wanted_pins = [pin.request.key for pin in pins if pin]
    for spec, pin in zip(specs, pins, strict=True):
        if pin and pin.failure and not _engine_may_try(catalog, spec, pin.failure):
            gated = "; name a token in the settings' weights.token_secret_arn, or a commit: org/model@COMMIT"
            advice = gated if pin.failure.code is Code.WEIGHTS_GATED else ""
            raise FailureError(pin.failure.code, f"spec.model_source: {pin.failure.message}{advice}")
    return pins


def take_answer(catalog: Catalog, pinned: Pinned) -> None:
    """The first manifest stands, however often a pin was asked for. So does a failure that a revision was made with."""
    pin = catalog.pins.get(pinned.key)
    if pin is None or pin.identity or any(summary.pin == pinned.key for summary in catalog.revisions.values()):
        return
    if pinned.manifest is None:
        catalog.pins[pinned.key] = pin.but(failure=pinned.failure)
    else:
        catalog.keep_manifest(pin.request, pinned.manifest)
