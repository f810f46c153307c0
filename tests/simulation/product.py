"""The one place where the simulation meets the product: its real flows, wired to the world's fakes.

No other file of the simulation imports inferfleet or knows a stored record's type.
"""

import base64
import contextlib
import functools
import json
import lzma
import sys
from concurrent.futures import Future
from types import SimpleNamespace
from unittest import mock

from aws_lambda_powertools.utilities.data_classes.dynamo_db_stream_event import DynamoDBRecord
from botocore.exceptions import ClientError

from inferfleet.adapters.kubernetes.informer import Informer
from inferfleet.adapters.kubernetes.kube import ApiError
from inferfleet.adapters.store import records
from inferfleet.adapters.store.cluster_state import ClusterState
from inferfleet.adapters.store.control_state import ControlState
from inferfleet.adapters.store.items import Items, typed
from inferfleet.decide.cluster.analysis.clock import tick
from inferfleet.decide.cluster.analysis.evidence import resume
from inferfleet.decide.control.signals import Pruned, StepCall
from inferfleet.decide.control.snapshot import StaleError
from inferfleet.flows.cluster import inventory
from inferfleet.flows.cluster.background import Background
from inferfleet.flows.cluster.check_jobs import run_check_requests
from inferfleet.flows.cluster.collectors import Collectors
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.flows.cluster.observer import Observer
from inferfleet.flows.cluster.reconcile import reconcile
from inferfleet.flows.cluster.router import reconcile_router
from inferfleet.flows.cluster.survey import RECENT_SWEEPS, survey
from inferfleet.flows.control import keys, operate, orders, streams
from inferfleet.flows.control.converge import Control
from inferfleet.flows.control.pin import pin
from inferfleet.flows.control.resync import Resync
from inferfleet.model.api.settings import Settings
from inferfleet.model.failure import Code, FailureError
from inferfleet.model.resources import INVENTORY, Partition
from inferfleet.model.state.analysis import Verdict
from inferfleet.model.state.catalogue import Catalogue
from inferfleet.model.state.events import EventBatch
from inferfleet.model.state.observation import Observation
from inferfleet.model.state.pins import PinCall
from inferfleet.model.state.requests import CHECK_PREFIX, ROUTER_PREFIX
from inferfleet.model.state.router import ApiKey
from inferfleet.weights.checksums import Checksum
from inferfleet.weights.manifest import File, Manifest
from tests.simulation.cluster import HttpError

ITEMS, STATE = "endpoints", "state"
_running = SimpleNamespace(world=None)


def _nothing(*_, **__):
    return None


class _InlineExecutor(contextlib.AbstractContextManager):
    __init__ = __exit__ = shutdown = _nothing

    def map(self, function, values):
        """Names run in sorted order, since the order of a set of them differs between processes."""
        values = list(values)
        if not all(isinstance(value, str) for value in values):
            return [function(value) for value in values]
        results = {index: function(values[index]) for index in sorted(range(len(values)), key=values.__getitem__)}
        return [results[index] for index in range(len(values))]

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


def _log_error(message, error, **fields):
    """A lost race, a cluster that is away and a queue that is gone are expected. Anything else is a bug."""
    if not isinstance(error, StaleError | FailureError) and "queue" not in fields:
        _running.world.errors.append(error)


def _catalogue(context, now):
    cluster = _running.world.clusters[context.cluster_id]
    prices = {f"g.{node.gpus}": cluster.price for node in cluster.nodes}
    return Catalogue(on_demand=prices, spot={name: price / 4 for name, price in prices.items()})


def _latest_at_once(self, *arguments, latest=Background.latest):
    """A job has run inline by the second call, which saves the survey a second look for its result."""
    latest(self, *arguments)
    return latest(self, *arguments)


@contextlib.contextmanager
def simulated():
    """Gives the product a virtual clock, no threads and no logs, and spares it the time that compression takes."""
    clock = lambda: _running.world.now  # noqa: E731
    unchanged = lambda data, *_, **__: data  # noqa: E731
    fakes = {
        "time": SimpleNamespace(time=clock, monotonic=clock, thread_time=clock, sleep=_nothing),
        "ThreadPoolExecutor": _InlineExecutor,
        "logger": SimpleNamespace(info=_nothing, warning=_nothing, error=_nothing),
        "log_error": _log_error,
        "publish": _nothing,
        "a2b_base64": str.encode,
        "b2a_base64": unchanged,
        "lzma": SimpleNamespace(compress=unchanged, decompress=unchanged, FORMAT_RAW=None, FILTER_LZMA2=None),
    }
    with contextlib.ExitStack() as patches:
        for name, module in list(sys.modules.items()):
            if name.startswith(("inferfleet.flows.", "inferfleet.adapters.")):
                for attribute in fakes.keys() & vars(module).keys():
                    patches.enter_context(mock.patch.object(module, attribute, fakes[attribute]))
        patches.enter_context(mock.patch.object(inventory, "_catalogue", _catalogue))
        patches.enter_context(mock.patch.object(inventory, "_mirrored", lambda context: _mirrored(context.cluster_id)))
        # The clock stands still within a task, so nothing can be waited for there.
        patches.enter_context(mock.patch.object(keys, "PATIENCE_SECONDS", 0))
        patches.enter_context(mock.patch.object(Background, "latest", _latest_at_once))
        patches.enter_context(mock.patch.object(Background, "hold", _nothing))
        yield


def compressed(row):
    """Gives a row of the simulated state table as a real one holds it."""
    body = lzma.compress(row["body"]["B"].encode(), lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA2, "preset": 0}])
    return row | {"body": {"B": base64.b64encode(body).decode()}}


def _manifest(source, commit):
    return Manifest(
        source.partition("@")[0], (File("model.safetensors", 10**11, Checksum("sha256", "ab" * 32)),), commit
    )


def _mirrored(region):
    return [_manifest(source, commit).identity for source, commit in _running.world.mirrors.get(region, [])]


class _Kube:
    def __init__(self, cluster):
        self._cluster = cluster

    def _call(self, verb, *arguments):
        cluster = self._cluster
        cluster.calls[verb] += 1
        if verb in ("apply", "delete"):
            cluster.world.before_call()
        if not cluster.up:
            raise FailureError(Code.CLUSTER_UNREACHABLE, "cannot connect to the API")
        try:
            return getattr(cluster, verb)(*arguments)
        except HttpError as error:
            raise ApiError(error.args[0], verb, error.args[1]) from None

    def list(self, kind, namespace, *, cached=False, labelSelector="", fieldSelector=""):
        return self._call("list", kind.name, namespace, labelSelector, fieldSelector), 1

    def pages(self, kind, namespace, **options):
        yield {"items": self.list(kind, namespace, **options)[0], "metadata": {"resourceVersion": "1"}}

    def each(self, kind, namespace, **options):
        return iter(self.list(kind, namespace, **options)[0])

    def get(self, ref):
        return self._call("get", ref.kind.name, ref.namespace, ref.name)

    def apply(self, ref, wanted, live):
        return self._call("apply", ref.kind.name, ref.namespace, ref.name, wanted, live)

    def delete(self, ref, live):
        self._call("delete", ref.kind.name, ref.namespace, ref.name, live)

    def scrape(self, namespace, pod, port, page="metrics", query=None):
        return self._call("scrape", namespace, pod)


class _Analyzer:
    """Fails a canary whose image is called bad, and passes any other once it has been ready for its hold."""

    def analyze(self, run, arms, previous, now, routers=None):
        before = resume(previous, run, now)
        if before.verdict.outcome == "failing":
            return before
        pods = arms[run.canary].pods if run.canary in arms else []
        ready = [pod for pod in pods if {"type": "Ready", "status": "True"} in pod["status"]["conditions"]]
        bad = any("bad" in pod["spec"]["containers"][0]["image"] for pod in ready)
        clock = tick(before.clock, run, "good" if ready else "blind", now - (before.looked_at or now))
        outcome, message = ("failing", "its error rate is too high") if bad else ("passing", "no worse than stable")
        verdict = Verdict(run=run.id, outcome=outcome, message=message, held=None if bad else clock.held)
        return before.model_copy(update={"verdict": verdict, "clock": clock, "looked_at": now})


class _Session(Observer):
    """One survey's view of its cluster."""

    def __init__(self, context):
        self.informer = Informer(context.kube, context.sources, context.settings.installation)
        self.collectors = Collectors(context, _Analyzer(), _nothing)
        super().__init__(context, self.informer, self.collectors, context.state.heartbeat())

    def _observe(self, names, **options):
        return super()._observe(sorted(names), **options)

    def _publish(self, names, *arguments, **options):
        super()._publish(sorted(names), *arguments, **options)


@functools.cache
def _settings(text):
    return Settings.model_validate_json(text)


class Product:
    """One warm process of each function. Each public method is one invocation."""

    def __init__(self, world, settings, cluster_settings=None):
        """The clusters' stacks may have been deployed with other settings than the control stack."""
        self._world, self._sessions = world, {}
        self._settings = _settings(json.dumps(settings))
        self._cluster_settings = _settings(json.dumps(cluster_settings or settings))
        self._records = records.Records(world.dynamodb, STATE)
        self._control = Control(
            settings=self._settings,
            items=Items(world.dynamodb, ITEMS),
            state=ControlState(self._records),
            queues=SimpleNamespace(send=world.send),
            executions=world.executions,
            start_pin=lambda call: world.enqueue("pin", call.model_dump_json()),
            clock=lambda: world.now,
        )
        self._resync = Resync(self._control)
        self._contexts = {region: self._context(region) for region in world.clusters}
        self.enter()

    def _context(self, region):
        world = self._world

        sqs = SimpleNamespace(get_queue_attributes=self._queue_attributes)
        services = {"sqs": sqs, "elbv2": world.clusters[region].balancer}

        def post(names):
            world.enqueue("observe", region, names)
            return True

        return ClusterContext(
            settings=self._cluster_settings,
            cluster_id=region,
            kube=_Kube(world.clusters[region]),
            state=ClusterState(self._records, region),
            lease=SimpleNamespace(post=post, acquire=lambda holder: set(), release=_nothing),
            queue=SimpleNamespace(send=lambda names: world.send((region, name) for name in names)),
            start_survey=_nothing,
            pass_to_survey=_nothing,
            aws=lambda service, _: services[service],
        )

    def _queue_attributes(self, QueueUrl, AttributeNames):
        if self._world.queue_length is None:
            raise ClientError({"Error": {"Code": "AWS.SimpleQueueService.NonExistentQueue"}}, "GetQueueAttributes")
        return {"Attributes": dict.fromkeys(AttributeNames, "0") | {AttributeNames[0]: str(self._world.queue_length)}}

    def enter(self):
        """Makes this world's clock the one that the product reads."""
        _running.world = self._world

    # The control plane.

    def on_state_change(self, before, after):
        """Routes the state table's stream as the control stack's filters do."""
        row = after or before
        partition, name = row["pk"]["S"], row["sk"]["S"]
        if partition.startswith((Partition.OBSERVATION.of(), Partition.APPLY_FAILURE.of())):
            self._world.notify("converge", name)
        elif partition.startswith(Partition.EVENT.of()) and after:
            batch = records.unpack(EventBatch, after)
            for event in batch.events:
                self._world.announce(batch.endpoint, str(event.type), event.detail)

    def converge(self, name, removed=None):
        """Handles a stream record, and says whether it needs no retry. `removed` is a deleted row's last image."""
        if removed is None:
            return not self._control.converge_all({name: None})
        change = {"Keys": {"endpoint_name": {"S": name}}, "SequenceNumber": "1", "OldImage": removed}
        record = DynamoDBRecord({"eventName": "REMOVE", "dynamodb": change})
        return not streams.on_item_changes(self._control, [record])["batchItemFailures"]

    def stream(self, before, after):
        """Handles the stream record of a change to an item."""
        change = {"Keys": {"endpoint_name": after["endpoint_name"]}, "SequenceNumber": "1"}
        record = DynamoDBRecord({"eventName": "MODIFY", "dynamodb": change | {"OldImage": before, "NewImage": after}})
        streams.on_item_changes(self._control, [record])

    def step(self, name, execution, token):
        return not self._control.converge_all({name: StepCall(execution, token)})

    def resync(self):
        """Gives what the alarms are raised for."""
        census = self._resync.run()
        return {name: getattr(census, name) for name in ("missing", "stale_clusters", "orphans", "failed")}

    def pin(self, payload):
        def resolve(source, *_):
            if self._world.hub_failure:
                raise FailureError(Code(self._world.hub_failure), "the hub did not give it")
            return _manifest(source, self._world.hub_commit)

        call, sources = PinCall.model_validate_json(payload), lambda source: SimpleNamespace(pin=resolve)
        try:
            pin(self._control, sources, call.endpoint, call.request)
        except Exception as error:
            _log_error("could not pin", error)

    def prune(self, name, regions):
        operate.prune(self._control, name, Pruned(regions, rowless=False))

    def check(self, name, request_id):
        return operate.check_pods(self._control, name, [], request_id)

    def create_key(self, name, hashed):
        return "refusal" not in keys.create_key(self._control, name, ApiKey(hash=hashed))

    def revoke_key(self, name):
        return "refusal" not in keys.revoke_key(self._control, name)

    def keys(self):
        return {one["name"]: one["state"] for one in keys.list_keys(self._control)["keys"]}

    def order_cluster(self, region, order):
        orders.order_cluster(self._control, region, order)

    def plan_order(self, cluster, order):
        return {move.pop("endpoint"): move for move in orders.plan_order(self._control, cluster, order)["moves"]}

    def move(self, cluster, name):
        return orders.follow_moves(self._control, cluster, [name])["moves"][0]

    # A cluster's functions.

    def reconcile(self, region, names):
        requests = {name for name in names if name.startswith(CHECK_PREFIX)}
        if requests:
            run_check_requests(self._contexts[region], sorted(name.removeprefix(CHECK_PREFIX) for name in requests))
        shared = {name for name in names if name.startswith(ROUTER_PREFIX)}
        if names - requests - shared:
            reconcile(self._contexts[region], sorted(names - requests - shared))
        reconcile_router(self._contexts[region], sorted(name.removeprefix(ROUTER_PREFIX) for name in shared))

    def survey(self, region, names=None):
        """Looks at these endpoints, or sweeps. It gives those that it would go on watching."""
        context = self._contexts[region]
        silence = 0 if region in self._sessions else self._world.now - (context.state.heartbeat().at or 0)
        unknown = silence > RECENT_SWEEPS * self._settings.timings.sweep_seconds
        session = self._sessions.pop(region, None) or _Session(context)
        try:
            # The informer lists afresh in place of watching.
            session.informer.close()
            session.collectors.collect(INVENTORY)
            if names is None or unknown:
                session.sweep(heartbeat_first=unknown)
            else:
                session.look_at(set(names), set(names))
            if not session.moving:
                session.flush()
        except FailureError:
            # The real entry point fails in the same way, and stores why in the heartbeat.
            survey(context, _Analyzer(), sweep=True, seconds_left=lambda: 900)
            return set()
        if session.moving:
            self._sessions[region] = session
        return set(session.moving)

    def end_surveys(self):
        self._sessions.clear()

    # What the CLI shows, and what only a release's own code can do to its records.

    def history(self, name):
        return [entry.model_dump() for entry in self._control.state.endpoint(name).releases.history]

    def plan(self, item):
        return operate.preview_item(self._control, typed(item))[0]

    def stored_revisions(self, name):
        return {sort for sort, _ in self._records.rows(Partition.REVISION.of(name))}

    def assigned_regions(self, name):
        return [region for region in self._contexts if self._records.get(Partition.ASSIGNMENT.of(region), name)]

    def edit_observation(self, region, name, **fields):
        partition = Partition.OBSERVATION.of(region)
        observation = records.unpack(Observation, self._records.get(partition, name))
        self._records.put(partition, name, observation.but(**fields))

    def add_unknown_field(self, region, name):
        """Rewrites an assignment as a newer control stack might have written it."""
        row = self._records.get(Partition.ASSIGNMENT.of(region), name)
        body = json.loads(row["body"]["B"])
        body["assignment"]["from_a_newer_release"] = True
        self._world.state.store(row, row | {"body": {"B": json.dumps(body)}})
