"""The LeaderWorkerSet controller."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from inferfleet.model.base import Json
from inferfleet.model.kinds import GANG, NODE, POD, SERVICE
from inferfleet_sandbox.standins.api import MERGE, Api, Backlog, Key, Mirror, key_of, path_of
from inferfleet_sandbox.standins.gang_labels import ALONE, EXCLUSIVE, NAME, REVISION, SIZE
from inferfleet_sandbox.standins.gangs import objects
from inferfleet_sandbox.standins.gangs.objects import STATEFUL_SET
from inferfleet_sandbox.standins.gangs.status import is_whole, status
from inferfleet_sandbox.standins.kubelet import conditions_met

AGENT = "lws"


@dataclass
class Memory:
    """Of one LeaderWorkerSet."""

    worker_templates: dict[str, Json] = field(default_factory=dict)
    """By revision, since a group that a rollout has not reached keeps its own."""
    applied: Json | None = None
    bereaved: set[str] = field(default_factory=set)
    """The UIDs of the StatefulSets that have lost a pod. A pod that was never placed goes without a trace."""


def _uid(thing: Json) -> str:
    return str(thing["metadata"]["uid"])


def _owner(thing: Json) -> str:
    return str(next((o["uid"] for o in thing["metadata"].get("ownerReferences", []) if o.get("controller")), ""))


def _leaving(thing: Json) -> bool:
    return "deletionTimestamp" in thing["metadata"]


def _restarted(pod: Json) -> bool:
    statuses = pod["status"].get("initContainerStatuses", []) + pod["status"].get("containerStatuses", [])
    return any(each["restartCount"] for each in statuses)


def _runs(pod: Json) -> bool:
    return not _leaving(pod) and "running" in pod["status"].get("containerStatuses", [{}])[0].get("state", {})


class Gangs:
    def __init__(self, api: Api, tasks: asyncio.TaskGroup) -> None:
        self._api, self._backlog = api, Backlog(self._reconcile, tasks)
        self._gangs = Mirror(api, GANG)
        self._sets, pods = (Mirror(api, kind, labelSelector=NAME) for kind in (STATEFUL_SET, POD))
        self.mirrors = [self._gangs, self._sets, pods]
        self._memories: defaultdict[str, Memory] = defaultdict(Memory)
        self._pods: defaultdict[str, dict[Key, Json]] = defaultdict(dict)
        """By their owner's UID."""
        self._gangs.listeners.append(self._gang_changed)
        self._sets.listeners.append(self._part_changed)
        pods.listeners += [self._pod_changed, self._part_changed]

    def _gang_changed(self, key: Key, old: Json | None, new: Json | None) -> None:
        if old and not (new and _uid(new) == _uid(old)):
            self._memories.pop(_uid(old), None)
        self._backlog.add(key)

    def _part_changed(self, key: Key, old: Json | None, new: Json | None) -> None:
        if part := new or old:
            self._backlog.add((key[0], part["metadata"]["labels"][NAME]))

    def _pod_changed(self, key: Key, old: Json | None, new: Json | None) -> None:
        if old:
            del self._pods[_owner(old)][key]
            if not self._pods[_owner(old)]:
                del self._pods[_owner(old)]
            if not new and (gang := self._gangs.objects.get((key[0], old["metadata"]["labels"][NAME]))):
                self._memories[_uid(gang)].bereaved.add(_owner(old))
        if new:
            self._pods[_owner(new)][key] = new

    def _set_of(self, owner: Json) -> Json | None:
        """A predecessor's may still have the name."""
        found = self._sets.objects.get(key_of(owner))
        return found if found and _owner(found) == _uid(owner) else None

    def _pods_of(self, owner: Json) -> list[Json]:
        found = self._set_of(owner)
        return list(self._pods.get(_uid(found), {}).values()) if found else []

    async def _reconcile(self, key: Key) -> None:
        gang = self._gangs.objects.get(key)
        if not gang or _leaving(gang):
            return
        memory = self._memories[_uid(gang)]
        memory.worker_templates[objects.revision(gang)] = gang["spec"]["leaderWorkerTemplate"]["workerTemplate"]
        await self._keep_leaders(gang, memory)
        groups = [[leader, *self._pods_of(leader)] for leader in self._pods_of(gang)]
        await asyncio.gather(*(self._keep_group(gang, memory, group) for group in groups if not _leaving(group[0])))
        if (seen := status(gang, groups)) != gang.get("status"):
            whole = gang | {"status": seen}
            await self._api.write("PUT", f"{path_of(GANG, *key)}/status", whole, agent=AGENT)

    async def _keep_leaders(self, gang: Json, memory: Memory) -> None:
        key, wanted = key_of(gang), objects.leaders(gang)
        if key not in self._sets.objects:
            await self._api.write("POST", path_of(SERVICE, key[0]), objects.service(gang), agent=AGENT)
        elif wanted == memory.applied or not self._set_of(gang):
            return
        memory.applied = wanted
        path = f"{path_of(STATEFUL_SET, *key)}?fieldManager={AGENT}&force=true"
        await self._api.write("PATCH", path, wanted, "application/apply-patch+yaml", agent=AGENT)

    async def _keep_group(self, gang: Json, memory: Memory, group: list[Json]) -> None:
        leader, workers = group[0], self._set_of(group[0])
        meta, path = leader["metadata"], path_of(POD, *key_of(leader))
        lost = bool(workers and _uid(workers) in memory.bereaved)
        if lost and workers:
            memory.bereaved.discard(_uid(workers))
        if (lost or any(_leaving(pod) or _restarted(pod) for pod in group)) and _recreates(gang, group):
            options = {"propagationPolicy": "Foreground", "preconditions": {"uid": _uid(leader)}}
            await self._api.write("DELETE", path, options, agent=AGENT)
            return
        if meta["annotations"][SIZE] != "1" and key_of(leader) not in self._sets.objects:
            await self._add_workers(gang, leader, memory.worker_templates[meta["labels"][REVISION]])
        alone = None if is_whole(group) and all(map(_runs, group[1:])) else "1"
        if meta["annotations"].get(ALONE) != alone:
            patch = {"metadata": {"uid": _uid(leader), "annotations": {ALONE: alone}}}
            await self._api.write("PATCH", path, patch, MERGE, agent=AGENT)

    async def _add_workers(self, gang: Json, leader: Json, template: Json) -> None:
        if gang["spec"].get("startupPolicy") == "LeaderReady" and "Ready" not in conditions_met(leader):
            return
        beside = {}
        if topology := leader["metadata"]["annotations"].get(EXCLUSIVE):
            name = leader["spec"].get("nodeName")
            if not (node := name and await self._api.get(path_of(NODE, name=name))):
                return
            beside = {topology: node["metadata"]["labels"][topology]}
        path = path_of(STATEFUL_SET, key_of(leader)[0])
        await self._api.write("POST", path, objects.workers(leader, template, beside), agent=AGENT)


def _recreates(gang: Json, group: list[Json]) -> bool:
    policy = gang["spec"]["leaderWorkerTemplate"].get("restartPolicy", "RecreateGroupOnPodRestart")
    started = all(pod["status"]["phase"] != "Pending" for pod in group)
    return bool(policy == "RecreateGroupOnPodRestart" or (policy == "RecreateGroupAfterStart" and started))
