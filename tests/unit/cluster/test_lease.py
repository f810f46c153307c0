"""One survey at a time, and no mail lost between two."""

from types import SimpleNamespace

import pytest

from inferfleet.adapters.store import lease as module
from inferfleet.adapters.store.lease import SUMMONS_SECONDS, TERM_SECONDS, Lease, LeaseLostError


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000, time=lambda: clock.now)
    monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def lease(records, clock):
    return Lease(records, "blue")


def test_each_cluster_has_one_holder(lease, records):
    assert (lease.acquire("a"), lease.acquire("b"), Lease(records, "green").acquire("b")) == (set(), None, set())


def test_mail_is_delivered_once(lease):
    assert not lease.post(["x", "y"])
    assert lease.acquire("a") == {"x", "y"}
    assert lease.post(["x"])
    assert (lease.renew("a"), lease.renew("a")) == ({"x"}, set())


def test_the_lease_is_not_given_up_over_unread_mail(lease):
    lease.acquire("a")
    lease.post(["x"])
    assert not lease.release("a")
    assert lease.release("a", despite_mail=True)
    assert lease.acquire("b") == {"x"}


def test_a_holder_that_stops_renewing_is_replaced_and_finds_out(lease, clock):
    lease.acquire("a")
    clock.now += TERM_SECONDS - 1
    lease.renew("a")
    clock.now += TERM_SECONDS - 1
    assert lease.acquire("b") is None
    clock.now += 2
    assert not lease.post(["x"])
    assert lease.acquire("b") == {"x"}
    assert not lease.release("a", despite_mail=True)
    with pytest.raises(LeaseLostError):
        lease.renew("a")


def test_one_caller_starts_a_holder_and_another_may_if_none_comes(lease, clock):
    assert (lease.summon(), lease.summon()) == (True, False)
    clock.now += SUMMONS_SECONDS + 1
    assert lease.summon()
    lease.acquire("a")
    assert not lease.summon()
    lease.release("a")
    assert lease.summon()
