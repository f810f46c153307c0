"""Pods' logs, read with the caller's own access to each cluster: they may hold secrets, so no function sees them."""

import queue
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from inferfleet.adapters.aws.eks import Eks
from inferfleet.adapters.kubernetes.kube import ApiError, Kube
from inferfleet.client.endpoints import Client
from inferfleet.client.errors import InferfleetError, NotFoundError
from inferfleet.client.kubeconfig import context_for
from inferfleet.client.operations import clusters
from inferfleet.model.base import Json
from inferfleet.model.failure import FailureError
from inferfleet.model.kinds import POD
from inferfleet.model.names import INSTALLATION, INSTANCE, MANAGED_BY, MANAGER, REVISION, SERVER
from inferfleet.model.state import keys

LOOK_SECONDS = 1
_OWN_ACCESS = "logs are read with your own access: get an access entry that may read pods, or give --kubeconfig"


@dataclass(frozen=True)
class Line:
    region: str
    revision: str
    pod: str
    text: str


@dataclass(frozen=True)
class Gap:
    """Logs that could not be read. The rest go on."""

    region: str
    message: str


@dataclass(frozen=True)
class _Source:
    region: str
    kube: Kube
    namespaces: list[str]
    selector: str
    container: str

    def pods(self) -> list[Json]:
        found = [pod for one in self.namespaces for pod in self.kube.list(POD, one, labelSelector=self.selector)[0]]
        return sorted(found, key=lambda pod: pod["metadata"]["name"])

    def status(self, pod: Json) -> Json:
        statuses = [*pod["status"].get("containerStatuses", []), *pod["status"].get("initContainerStatuses", [])]
        return next((one for one in statuses if one["name"] == self.container), {})

    def stranger(self, pod: Json) -> Gap | None:
        names = [one["name"] for one in (*pod["spec"]["containers"], *pod["spec"].get("initContainers", []))]
        why = f"{pod['metadata']['name']} has no container {self.container}; it has {', '.join(names)}"
        return None if self.container in names else Gap(self.region, why)

    def lines(self, pod: Json, query: Json) -> Iterator[Line | Gap]:
        meta = pod["metadata"]
        try:
            for text in self.kube.log(meta["namespace"], meta["name"], query | {"container": self.container}):
                yield Line(self.region, meta["labels"].get(REVISION, ""), meta["name"], text)
        except (FailureError, InferfleetError) as error:
            yield self.gap(error)

    def gap(self, error: Exception) -> Gap:
        if not isinstance(error, ApiError):
            return Gap(self.region, str(error))
        why = _OWN_ACCESS if error.status in (401, 403) else error.detail
        return Gap(self.region, f"{error.what}: HTTP {error.status}; {why}")


def _once(sources: list[_Source], tail: int | None, previous: bool) -> Iterator[Line | Gap]:
    for source in sources:
        try:
            pods = source.pods()
        except (FailureError, InferfleetError) as error:
            yield source.gap(error)
            continue
        if not pods:
            yield Gap(source.region, "there is no pod")
        elif previous:
            pods = [
                pod for pod in pods if source.stranger(pod) or "terminated" in source.status(pod).get("lastState", {})
            ]
            yield from [] if pods else [Gap(source.region, "no container has been restarted")]
        for pod in pods:
            if gap := source.stranger(pod):
                yield gap
            elif not source.status(pod).get("containerID"):
                why = source.status(pod).get("state", {}).get("waiting", {}).get("reason", "it has no node")
                yield Gap(source.region, f"{pod['metadata']['name']} has not started: {why}")
            else:
                yield from source.lines(pod, {"tailLines": tail, "previous": "true" if previous else None})


def _following(sources: list[_Source], tail: int | None) -> Iterator[Line | Gap]:
    """A thread per container, since each is one long response."""
    arrivals: queue.Queue[Line | Gap | Exception] = queue.Queue(1000)
    over = threading.Event()

    def offer(entry: Line | Gap | Exception) -> bool:
        while not over.is_set():
            try:
                arrivals.put(entry, timeout=LOOK_SECONDS)
                return True
            except queue.Full:
                continue
        return False

    def relay(entries: Iterator[Line | Gap]) -> None:
        def run() -> None:
            try:
                all(map(offer, entries))
            except Exception as error:
                offer(error)

        threading.Thread(target=run, daemon=True).start()

    def read(source: _Source, pod: Json, lines: int | None, reading: dict[str, bool]) -> Iterator[Line | Gap]:
        run = source.status(pod)["containerID"]
        for entry in source.lines(pod, {"tailLines": lines, "follow": "true"}):
            yield entry
            if isinstance(entry, Gap):
                reading[run] = False

    def discover(source: _Source) -> Iterator[Line | Gap]:
        reading: dict[str, bool] = {}
        told: set[Gap] = set()
        lines = tail
        while not over.is_set():
            try:
                pods = source.pods()
                gaps = {gap for pod in pods if (gap := source.stranger(pod))}
                for pod in pods:
                    if (run := source.status(pod).get("containerID")) and not reading.get(run):
                        # After a broken connection only new lines are read, so that none is shown twice.
                        wanted, reading[run] = 0 if run in reading else lines, True
                        relay(read(source, pod, wanted, reading))
                lines = None
            except (FailureError, InferfleetError) as error:
                gaps = {source.gap(error)}
            yield from gaps - told
            told = gaps
            time.sleep(LOOK_SECONDS)

    for source in sources:
        relay(discover(source))
    try:
        while True:
            if isinstance(entry := arrivals.get(), Exception):
                raise entry
            yield entry
    finally:
        over.set()


def logs(
    client: Client,
    name: str,
    *,
    regions: Iterable[str] = (),
    revision: str | None = None,
    container: str = SERVER,
    tail: int | None = None,
    previous: bool = False,
    follow: bool = False,
    kubeconfigs: Sequence[Path] = (),
    contexts: Sequence[str] = (),
) -> Iterator[Line | Gap]:
    """Pod by pod; with `follow`, as they come and from new pods too. Without a kubeconfig, an EKS token is used."""
    if follow and previous:
        raise InferfleetError("a container's previous run has ended, so it cannot be followed")
    if contexts and not kubeconfigs:
        raise InferfleetError("--context needs --kubeconfig")
    deployments = client.state.endpoint(name).deployments if name else {}
    deployed = {id: one for id, one in deployments.items() if not one.probe}
    if not deployed:
        client.get(name)
        raise NotFoundError(f"{name} is in no region; see `inferfleet status {name}`")
    named, present = list(regions), Counter(one.region for one in deployed.values())
    if absent := [one for one in named if one not in present and one not in deployed]:
        raise NotFoundError(f"{name} is not in {', '.join(absent)}; it is in {', '.join(present)}")
    chosen = [id for id, one in deployed.items() if not named or id in named or one.region in named]
    assigned = {id: [one.revision for one in deployed[id].assignment.revisions] for id in chosen}
    if revision and not (chosen := [id for id in chosen if revision in assigned[id]]):
        running = ", ".join(sorted({one for revisions in assigned.values() for one in revisions}))
        raise NotFoundError(f"{name} has no pods of revision {revision}; it runs {running}")
    labels = {MANAGED_BY: MANAGER, INSTANCE: name, INSTALLATION: client.installation, REVISION: revision}
    selector = ",".join(f"{key}={value}" for key, value in labels.items() if value)
    settings = clusters(client, chosen) if client.installation or not kubeconfigs else {}
    if kubeconfigs:
        names = {id: one.name for id, one in settings.items()}
        found = {id: context_for(kubeconfigs, deployed[id].region, contexts, names.get(id, id), id) for id in chosen}
        if len({(one.file, one.name) for one in found.values()}) < len(chosen):
            raise InferfleetError(f"one context reaches one cluster; choose with --regions among {', '.join(chosen)}")
        kubes = {id: Kube(context) for id, context in found.items()}
    else:
        kubes = {id: Kube(Eks(client.session, deployed[id].region, settings[id])) for id in chosen}
    sources = [
        _Source(
            id if present[deployed[id].region] > 1 else deployed[id].region,
            kube,
            sorted({row.namespace for one in assigned[id] if (row := client.state.get(keys.revision(name, one)))}),
            selector,
            container,
        )
        for id, kube in kubes.items()
    ]
    return _following(sources, tail) if follow else _once(sources, tail, previous)
