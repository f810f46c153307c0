"""The routers' counts as the canary analysis takes them: each router pod is metered like a pod of each arm."""

from inferfleet.decide.cluster.analysis.counters import Counters
from inferfleet.decide.cluster.analysis.judge import Look
from inferfleet.decide.cluster.analysis.meter import Unread
from inferfleet.decide.cluster.analysis.pods import Arm
from inferfleet.decide.cluster.router.status import RevisionCounts, RouterReport
from inferfleet.model.state.analysis import AnalysisRun


def with_router_counts(look: Look, run: AnalysisRun, routers: RouterReport) -> Look:
    endpoint, scrapes = look.canary.endpoint if look.canary.pods else "", dict[str, Counters | Unread]()

    def metered(revision: str) -> Arm:
        pods = []
        for pod in routers.pods:
            metadata, status = pod["metadata"], routers.statuses.get(pod["metadata"]["name"])
            name = f"{metadata['name']} (the router, for {revision})"
            pods.append(pod | {"metadata": metadata | {"name": name, "uid": metadata["uid"] + revision}})
            counts = status.of(endpoint).counts.get(revision, RevisionCounts()) if status and endpoint else None
            scrapes[name] = counts.counters if counts else Unread(routers.silent.get(metadata["name"], "no answer"))
        return Arm("generic", "", 0, pods)

    arms = metered(run.canary), metered(run.stable) if run.stable and look.stable else None
    return look._replace(scrapes=scrapes, routers=arms)
