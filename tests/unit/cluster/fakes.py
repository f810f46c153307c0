"""A Kubernetes API in memory, with no controllers."""

import contextlib
import copy
import itertools
import json
import queue
import re

from inferfleet.adapters.kubernetes.kube import ApiError
from inferfleet.model.kinds import Ref
from inferfleet.model.names import INSTALLATION, INSTANCE
from tests.unit.cluster.builders import applied


class Stream:
    def __init__(self):
        self.chunks = queue.Queue()

    def send(self, kind, live):
        self.chunks.put(json.dumps({"type": kind, "object": live}).encode() + b"\n")

    def stream(self, _):
        return iter(self.chunks.get, None)

    def close(self):
        self.chunks.put(None)

    shutdown = close


def _selected(live, selector):
    labels, names = live["metadata"].get("labels", {}), re.search(r" in \((.*)\)", selector)
    return not selector or (
        labels.get(INSTALLATION) == "test" and (not names or labels[INSTANCE] in names[1].split(","))
    )


class FakeKube:
    def __init__(self):
        self.objects, self.calls, self.watches, self._versions = {}, [], {}, itertools.count(2)

    def put(self, kind, live):
        version = str(next(self._versions))
        live["metadata"] = {"uid": version} | live["metadata"] | {"resourceVersion": version}
        self.objects[Ref(kind, live["metadata"].get("namespace", ""), live["metadata"]["name"])] = live
        return live

    def count(self, verb):
        return sum(called == verb for called, _ in self.calls)

    def get(self, ref):
        self.calls.append(("get", ref.kind))
        return copy.deepcopy(self.objects.get(ref))

    def list(self, kind, namespace, labelSelector="", **_):
        self.calls.append(("list", kind))
        found = [live for ref, live in list(self.objects.items()) if ref[:2] == (kind, namespace)]
        return copy.deepcopy([live for live in found if _selected(live, labelSelector)]), next(self._versions)

    def each(self, *arguments, **options):
        return iter(self.list(*arguments, **options)[0])

    def watch(self, kind, namespace, selector, version):
        stream = Stream()
        self.watches[kind, namespace] = (stream, version)
        return stream

    def apply(self, ref, wanted, live):
        self.calls.append(("apply", ref.kind))
        present = self.objects.get(ref)
        if (present and present["metadata"]["resourceVersion"]) != (live and live["metadata"]["resourceVersion"]):
            raise ApiError(409, f"apply {ref}", "")
        return self.put(ref.kind, applied(wanted))

    def delete(self, ref, live):
        self.calls.append(("delete", ref.kind))
        with contextlib.suppress(KeyError):
            del self.objects[ref]
