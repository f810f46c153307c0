"""Watches one cluster for as long as something moves in it. A lease makes sure that only one survey does."""

import time
import uuid
from collections.abc import Callable

from inferfleet.adapters.kubernetes.informer import Informer
from inferfleet.adapters.log import log_error, logger
from inferfleet.adapters.store.lease import LeaseLostError
from inferfleet.flows.cluster.canary import CanaryAnalyzer
from inferfleet.flows.cluster.collectors import Collectors
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.flows.cluster.observer import Observer
from inferfleet.model.failure import FailureError
from inferfleet.model.resources import INVENTORY
from inferfleet.model.state.requests import SWEEP

POLL_SECONDS = 0.5
# With nothing moving, the watches bring almost all the news.
IDLE_POLL_SECONDS = 2
# The control plane's answer to a report usually follows within this.
LINGER_SECONDS = 3
HANDOVER_SECONDS = 60
# A heartbeat that is older than this many sweeps may be from a restored table.
RECENT_SWEEPS = 2
# Moving endpoints are looked at without an event too, for their deadlines. That may take this share of the time.
CLOCK_SHARE = 0.1
# In a crowd, events are left to gather for this long for each moving endpoint, so that one look takes in many.
GATHER_SECONDS_EACH = 0.01


def _watch(
    context: ClusterContext,
    informer: Informer,
    collectors: Collectors,
    holder: str,
    mail: set[str],
    seconds_left: Callable[[], float],
) -> set[str]:
    """Returns what the next holder has to take over."""
    heartbeat, lease = context.state.heartbeat(), context.lease
    observer = Observer(context, informer, collectors, heartbeat)
    sweep_seconds, keep_watching = context.settings.timings.sweep_seconds, context.cluster.keep_watching
    unknown = time.time() - (heartbeat.at or 0) > RECENT_SWEEPS * sweep_seconds
    swept_at = polled_at = time.time()
    active_at, clocks_due, tick, changed = 0.0, 0.0, False, set[str]()
    while seconds_left() > HANDOVER_SECONDS:
        collectors.collect(INVENTORY)
        now, names = time.time(), (mail | changed) - {INVENTORY}
        if (
            unknown
            or SWEEP in mail
            or now - swept_at > 1.2 * sweep_seconds
            or (keep_watching and not informer.is_whole)
        ):
            observer.sweep(heartbeat_first=unknown)
            swept_at, unknown = now, False
        elif tick and now >= clocks_due:
            started = time.thread_time()
            observer.look_at(names | observer.moving, mail)
            clocks_due = now + (time.thread_time() - started) / CLOCK_SHARE
        elif names:
            observer.look_at(names, mail)
        if observer.moving:
            active_at = time.time()
        if observer.moving or keep_watching:
            informer.open()
        elif time.time() - active_at > LINGER_SECONDS and not collectors.busy:
            observer.flush()
            if lease.release(holder):
                return set()
            polled_at = 0
        every = POLL_SECONDS if time.time() - active_at <= LINGER_SECONDS else IDLE_POLL_SECONDS
        time.sleep(min(GATHER_SECONDS_EACH * max(len(observer.moving) - 1, 0), POLL_SECONDS))
        mail, changed = set(), informer.changed(polled_at + every - time.time())
        if tick := time.time() - polled_at >= every:
            mail, polled_at = lease.renew(holder), time.time()
    observer.flush()
    lease.release(holder, despite_mail=True)
    return mail | observer.moving | {SWEEP}


def survey(
    context: ClusterContext, analyzer: CanaryAnalyzer, *, sweep: bool, seconds_left: Callable[[], float]
) -> None:
    holder, lease, state = uuid.uuid4().hex, context.lease, context.state
    mail = lease.acquire(holder)
    if mail is None and sweep and not lease.post([SWEEP]):
        mail = lease.acquire(holder)
    if mail is None:
        return
    informer = Informer(context.kube, context.sources, context.settings.installation)
    collectors = Collectors(context, analyzer, informer.nudge)
    try:
        if left := _watch(context, informer, collectors, holder, mail | {SWEEP} if sweep else mail, seconds_left):
            context.wake_survey(left)
    except LeaseLostError:
        logger.warning("another survey took over")
    except FailureError as error:
        log_error("cannot see the cluster", error)
        state.beat(state.heartbeat().but(tried_at=time.time(), failure=error.failure))
        lease.release(holder, despite_mail=True)
    except Exception:
        lease.release(holder, despite_mail=True)
        raise
    finally:
        informer.close()
        collectors.close()
