"""A decision's writes are stored together or not at all, and never over a record that has changed since."""

import pytest
from botocore.exceptions import ClientError

from inferfleet.adapters.store.control_state import ControlState
from inferfleet.decide.control.snapshot import StaleError
from inferfleet.model.state import keys
from inferfleet.model.state.assignment import Assignment, Work
from inferfleet.model.state.endpoint import RETENTION_SECONDS, Endpoint
from inferfleet.model.state.reservations import Reservations
from tests.unit.dashboard import conftest
from tests.unit.installation import US

account = conftest.account
NOW, PATH, WORK = 1000, keys.paths("/x"), keys.work(US, "a")


@pytest.fixture
def state(account):
    return ControlState(account.records)


def record(name, version=0):
    return {keys.endpoint(name): Endpoint(name=name, version=version)}


def work(generation):
    return Work(assignment=Assignment(endpoint="a", generation=generation), renderings={})


@pytest.mark.parametrize("others", [{}, {WORK: work(2)}, {WORK: None}], ids=["alone", "with a put", "with a deletion"])
@pytest.mark.parametrize("read_version", [0, 1, 3])
def test_a_decision_on_another_version_changes_nothing(state, others, read_version):
    state.commit(record("a") | {WORK: work(1)}, NOW)
    state.commit(record("a", 1), NOW)
    with pytest.raises(StaleError):
        state.commit(record("a", read_version) | others, NOW)
    assert (state.endpoint("a").version, state.get(WORK)) == (2, work(1))


def test_of_two_endpoints_that_both_saw_a_path_free_only_one_is_stored(state):
    state.commit(record("a") | {PATH: Reservations(holders={"a": "/x"})}, NOW)
    with pytest.raises(StaleError):
        state.commit(record("b") | {PATH: Reservations(holders={"b": "/x/v1"})}, NOW)
    assert (state.get(PATH).holders, state.endpoint("b").version) == ({"a": "/x"}, 0)


def test_an_emptied_reservation_keeps_its_version_until_it_expires(account, state):
    def expiry():
        return account.records.get(PATH.partition, PATH.name).get("expires")

    state.commit({PATH: Reservations(holders={"a": "/x"})}, NOW)
    state.commit({PATH: state.get(PATH).but(holders={})}, NOW)
    assert expiry() == {"N": str(NOW + RETENTION_SECONDS)}
    with pytest.raises(StaleError):
        state.commit({PATH: Reservations(holders={"b": "/x"})}, NOW)
    state.commit({PATH: state.get(PATH).but(holders={"b": "/x"})}, NOW)
    assert expiry() is None


@pytest.mark.parametrize(
    ("reason", "raised"),
    [("TransactionConflict", StaleError), ("ThrottlingError", StaleError), ("ValidationError", ClientError)],
)
def test_only_a_lost_race_is_worth_deciding_again(account, state, reason, raised):
    def cancel(**_):
        reasons = [{"Code": "None"}, {"Code": reason}]
        raise ClientError({"Error": {"Code": "TransactionCanceledException"}, "CancellationReasons": reasons}, "")

    account.dynamodb.meta.events.register("before-call.dynamodb.TransactWriteItems", cancel)
    with pytest.raises(raised):
        state.commit(record("a") | {WORK: work(1)}, NOW)
