"""The runtime's entry points. Each ends with one JSON report, on standard output and as the termination message."""

import json
import logging
import os
import signal
import time
import uuid
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import maintenance, options
from .capacity import Limits
from .deadline import Deadline
from .errors import Mode, WeightsCode, WeightsError, on_disk
from .manifest import FORMAT, Json, Manifest, split_s3
from .remotes import Remotes
from .resolution import Resolution, log
from .store import GRACE_SECONDS, Lease, Store
from .view import present

RENEW_SECONDS = GRACE_SECONDS / 20
RETRY_SECONDS = 2
LONGEST_REPORT = 4096


@contextmanager
def _typed() -> Iterator[None]:
    try:
        yield
    except WeightsError:
        raise
    except Exception as error:
        log.exception("unexpected failure")
        raise WeightsError(WeightsCode.INTERNAL_ERROR, f"unexpected {type(error).__name__}") from error


def _manifest(given: Namespace) -> Manifest:
    with on_disk("read the manifest", WeightsCode.INVALID_OPTIONS):
        return Manifest.loads(given.manifest.read_bytes())


def _leases(given: Namespace, manifest: Manifest, holder: str) -> list[Lease]:
    return [Lease(Store(root), manifest.identity, holder) for root in dict.fromkeys(given.cache)]


def _obtain(given: Namespace, manifest: Manifest, leases: list[Lease], report: Json) -> Path:
    if given.mirror:
        split_s3(given.mirror)
    remotes = Remotes(given.mirror, os.environ.get("HF_ENDPOINT"), os.environ.get("HF_TOKEN"), given.connections)
    limits = Limits(given.max_model_bytes, given.max_store_bytes, given.min_free_bytes)
    resolution = Resolution(manifest, remotes, limits, Deadline(given.timeout), from_source=not given.no_source)
    try:
        with _typed():
            lease, outcome = resolution.run(leases)
            lease.renew()
    finally:
        report["downloaded_bytes"] = resolution.downloaded
        report["setbacks"] = [setback.to_json() for setback in resolution.setbacks]
    report |= {"outcome": outcome, "cache": str(lease.store.root)}
    return lease.slot.files


def resolve(given: Namespace, report: Json) -> None:
    manifest, files = _manifest(given), None
    report |= {"identity": manifest.identity, "outcome": "engine"}
    if given.mode is not Mode.DISABLED:
        try:
            files = _obtain(given, manifest, _leases(given, manifest, given.holder), report)
        except WeightsError as error:
            if given.mode is Mode.REQUIRED or not error.rule.retryable:
                raise
            report["failure"] = error.to_json()
    present(given.view, manifest, files)


def prefetch(given: Namespace, report: Json) -> None:
    manifest = _manifest(given)
    report["identity"] = manifest.identity
    leases = _leases(given, manifest, f"prefetch-{uuid.uuid4().hex}")
    try:
        _obtain(given, manifest, leases, report)
    finally:
        for lease in leases:
            lease.release()


def hold(given: Namespace, report: Json) -> None:
    """Renews the pod's leases until it stops. Cache errors are only logged, as an exit would make the pod unready."""
    endings = {signal.SIGTERM, signal.SIGINT}
    signal.pthread_sigmask(signal.SIG_BLOCK, endings)
    leases, pause, said = _leases(given, _manifest(given), given.holder), 0.0, set()
    while signal.sigtimedwait(endings, pause) is None:
        pause = RENEW_SECONDS
        for lease in leases:
            try:
                lease.renew()
            except WeightsError as error:
                pause = RETRY_SECONDS
                if error.message not in said:
                    said.add(error.message)
                    log.warning("%s: %s", error.code, error.message)
    for lease in leases:
        with suppress(WeightsError):
            lease.renew()
        lease.release()


def list_entries(given: Namespace, report: Json) -> None:
    report["entries"] = [
        {"cache": str(root)} | entry for root in given.cache for entry in maintenance.entries(Store(root))
    ]


def verify(given: Namespace, report: Json) -> None:
    report["entries"], failures, deadline = [], [], Deadline(given.timeout)
    for store in map(Store, given.cache):
        listed = [] if given.identities else maintenance.entries(store)
        for identity in given.identities or [entry["identity"] for entry in listed if entry["state"] == "ready"]:
            result: Json = {"cache": str(store.root), "identity": identity, "failure": None}
            try:
                maintenance.verify(store, identity, deadline, quarantine=not given.no_quarantine)
            except WeightsError as error:
                failures.append(error)
                result["failure"] = error.to_json()
            report["entries"].append(result)
    if failures:
        raise failures[0]


def prune(given: Namespace, report: Json) -> None:
    report["entries"] = []
    for root in given.cache:
        removed = maintenance.prune(Store(root), given.identities, given.idle_seconds, given.max_store_bytes)
        report["entries"] += [{"cache": str(root)} | entry for entry in removed]


COMMANDS: dict[str, Callable[[Namespace, Json], None]] = {
    "resolve": resolve,
    "prefetch": prefetch,
    "hold": hold,
    "list": list_entries,
    "verify": verify,
    "prune": prune,
}


def _brief(report: Json) -> bytes:
    """Drops the lists from a long report, which Kubernetes would cut in the middle of its JSON."""
    text = json.dumps(report, ensure_ascii=False).encode(errors="replace")
    if len(text) <= LONGEST_REPORT:
        return text
    kept = {key: value for key, value in report.items() if not isinstance(value, list)}
    return json.dumps(kept | {"truncated": True}, ensure_ascii=False).encode(errors="replace")


def main(arguments: list[str]) -> int:
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.ERROR)
    log.setLevel(logging.INFO)
    # Files must be readable by all, because the serving container may run as another user.
    os.umask(0o022)
    # A container's first process ignores signals that it does not handle. Exiting at once is safe at every step.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    began, report = time.monotonic(), dict[str, object](format=FORMAT, outcome="done", failure=None)
    try:
        with _typed():
            given = options.parse(arguments)
            COMMANDS[given.command](given, report)
    except WeightsError as error:
        report |= {"outcome": "failed", "failure": error.to_json()}
    report["seconds"] = round(time.monotonic() - began, 3)
    print(json.dumps(report), flush=True)
    if path := options.report_path(arguments):
        try:
            path.write_bytes(_brief(report))
        except OSError as error:
            log.warning("could not write the report: %s", error)
    return int(report["outcome"] == "failed")
