import json
import subprocess
import sys

import pytest
from aws_lambda_powertools.utilities.data_classes import DynamoDBStreamEvent
from botocore.exceptions import EndpointConnectionError

from inferfleet.adapters.store.records import pack
from inferfleet.flows.control.announce import announce
from inferfleet.model.api.events import EventType
from inferfleet.model.resources import Resources
from inferfleet.model.state.events import Event, EventBatch
from tests.unit.installation import settings


class Bus:
    """Like EventBridge, it goes on past an entry that fails. `errors` has each event's next answers."""

    def __init__(self, **errors):
        self.errors, self.received, self.calls = errors, [], 0

    def put_events(self, Entries):
        assert len(Entries) <= 10
        assert sum(len(entry["Detail"]) + 100 for entry in Entries) < 256 * 1024
        self.calls += 1
        return {"Entries": [self._take(json.loads(entry["Detail"])["name"]) for entry in Entries]}

    def _take(self, name):
        if not self.errors.get(name):
            self.received.append(name)
            return {"EventId": name}
        if isinstance(error := self.errors[name].pop(), Exception):
            raise error
        return {"ErrorCode": error}


def image(*names, **detail):
    """The record of one decision. Each event's name starts with its endpoint's."""
    events = [Event(type=EventType.DRIFT, detail={"name": name} | detail) for name in names]
    return pack("event#", names[0], EventBatch(endpoint=names[0][0], at=1, request_id=None, events=events))


def deliver(bus, *images):
    """Does what Lambda does with a mapping that never gives up, and returns how many calls that took."""
    records = [{"dynamodb": {"SequenceNumber": str(n), "NewImage": one}} for n, one in enumerate(images, 9)]
    for invocation in range(1, 20):
        answer = announce(bus, Resources(settings()), DynamoDBStreamEvent({"Records": records}).records)
        if not answer["batchItemFailures"]:
            return invocation
        first = min(int(failure["itemIdentifier"]) for failure in answer["batchItemFailures"])
        records = [record for record in records if int(record["dynamodb"]["SequenceNumber"]) >= first]
    pytest.fail("the shard is stalled")


@pytest.mark.parametrize("error", ["ThrottlingException", EndpointConnectionError(endpoint_url="bus")])
def test_a_failed_event_is_sent_later_and_none_of_its_endpoints_overtakes_it(error, capsys):
    bus = Bus(a2=[error] * 6)
    assert deliver(bus, image("a1", "a2", "a3"), image("b1", "b2", "b3"), image("a4")) == 7
    first_seen = list(dict.fromkeys(bus.received))
    assert sorted(first_seen, key=lambda name: name[0]) == ["a1", "a2", "a3", "a4", "b1", "b2", "b3"]
    reports = [json.loads(line) for line in capsys.readouterr().out.splitlines() if line.startswith('{"_aws"')]
    assert [sum(report["DriftFindings"]) for report in reports] == [7]


def test_what_can_never_be_sent_is_skipped():
    unreadable = [image("a0") | change for change in ({"format": {"N": "99"}}, {"body": {"B": "AAAA"}})]
    bus = Bus(a2=["MalformedDetail"])
    assert deliver(bus, *unreadable, {}, image("a1", notes="x" * 300_000), image("a2", "a3")) == 1
    assert bus.received == ["a3"]


@pytest.mark.parametrize(("size", "calls"), [(0, 2), (100_000, 10)])
def test_endpoints_share_calls_up_to_the_limits(size, calls):
    bus, names = Bus(), [f"{endpoint}1" for endpoint in "abcdefghijklmnopqrst"]
    deliver(bus, *(image(name, notes="x" * size) for name in names))
    assert (bus.received, bus.calls) == (names, calls)


def test_the_handler_imports_none_of_the_decisions():
    script = "import sys, inferfleet_lambdas.announce; print(*sys.modules)"
    assert "inferfleet.decide" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


@pytest.mark.parametrize(("installed_at", "sent"), [(0, ["a1"]), (2, [])])
def test_a_reinstall_does_not_send_the_earlier_installations_events_again(installed_at, sent):
    bus, records = Bus(), [{"dynamodb": {"SequenceNumber": "1", "NewImage": image("a1")}}]
    answer = announce(
        bus, Resources(settings()), DynamoDBStreamEvent({"Records": records}).records, lambda: installed_at
    )
    assert (bus.received, answer["batchItemFailures"]) == (sent, [])
