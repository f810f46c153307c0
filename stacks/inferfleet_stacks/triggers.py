"""What calls a function. Every trigger gives up in bounded time, into the stack's failure queue."""

import json

from aws_cdk import Duration
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_lambda_destinations as destinations
from aws_cdk import aws_lambda_event_sources as sources

from inferfleet.model.api.settings import Timings
from inferfleet.model.base import Json
from inferfleet_stacks.alarms import LAG, PERIOD, Alarms
from inferfleet_stacks.handler import Handler

STREAM_READS = ["dynamodb:DescribeStream", "dynamodb:GetRecords", "dynamodb:GetShardIterator", "dynamodb:ListStreams"]
# A failing record holds up its whole shard, and the resync heals what is dropped, so retries are few.
STREAM_RETRIES = 3
# A reinstall reads the last day of a stream again, which is behind for a moment and no cause for alarm.
LAGGING_PERIODS = 3
# A scheduled event is dropped at this age, because the next sweep does the same work.
EVENT_AGE = Duration.minutes(5)


def on_stream(
    handler: Handler, stream_arn: str, alarms: Alarms, pattern: Json | None = None, *, lossless: bool = False
) -> None:
    """`lossless` is for work that no resync repeats: a record is retried until the stream drops it, after a day."""
    handler.allow(STREAM_READS, [stream_arn])
    mapping = handler.function.add_event_source_mapping(
        "Stream",
        event_source_arn=stream_arn,
        starting_position=lambda_.StartingPosition.TRIM_HORIZON,
        batch_size=100,
        filters=[{"pattern": json.dumps(pattern)}] if pattern else None,
        report_batch_item_failures=True,
        bisect_batch_on_error=True,
        retry_attempts=STREAM_RETRIES,
        on_failure=sources.SqsDlq(alarms.failures),
    )
    # Lambda's value for no limit is -1, which the construct's `Duration` cannot hold. No record is given up for its
    # age, since each would raise the alarm of the failure queue.
    resource = mapping.node.default_child
    assert isinstance(resource, lambda_.CfnEventSourceMapping)
    resource.maximum_record_age_in_seconds = -1
    if lossless:
        resource.maximum_retry_attempts = -1
    alarms.add(
        f"{handler.name}-lag",
        f"{handler.name} is more than five minutes behind its stream.",
        handler.function.metric("IteratorAge", statistic="Maximum", period=PERIOD),
        above=LAG.to_milliseconds(),
        periods=LAGGING_PERIODS,
    )


def sweep_minutes(timings: Timings) -> int:
    return max(1, timings.sweep_seconds // 60)


def on_call(handler: Handler, alarms: Alarms) -> None:
    """Retries a failed asynchronous call once, and then sends it to the failure queue."""
    handler.function.configure_async_invoke(
        retry_attempts=1, max_event_age=EVENT_AGE, on_failure=destinations.SqsDestination(alarms.failures)
    )


def on_schedule(handler: Handler, minutes: int, event: Json, alarms: Alarms) -> None:
    on_call(handler, alarms)
    events.Rule(
        handler,
        "Schedule",
        schedule=events.Schedule.rate(Duration.minutes(minutes)),
        targets=[_target(handler, alarms, events.RuleTargetInput.from_object(event))],
    )


def on_event(handler: Handler, name: str, pattern: events.EventPattern, alarms: Alarms) -> None:
    events.Rule(handler, name, event_pattern=pattern, targets=[_target(handler, alarms, None)])


def _target(handler: Handler, alarms: Alarms, event: events.RuleTargetInput | None) -> targets.LambdaFunction:
    return targets.LambdaFunction(
        handler.function, event=event, dead_letter_queue=alarms.failures, max_event_age=EVENT_AGE
    )
