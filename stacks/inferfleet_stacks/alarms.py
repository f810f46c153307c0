"""A stack's alarm topic, and the queue where its failed deliveries end."""

from aws_cdk import CfnOutput, Duration, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_cloudwatch_actions as actions
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from inferfleet.model.api.settings import Settings
from inferfleet_stacks.nag import acknowledge

PERIOD = Duration.minutes(5)
LAG = Duration.minutes(5)


class Alarms(Construct):
    """An alarm can notify only a topic in its own region, so a stack makes one unless the settings name some there."""

    def __init__(self, scope: Construct, name: str, settings: Settings) -> None:
        super().__init__(scope, "Alarms")
        self._name = name
        existing = enumerate(settings.alarm_topics_in(Stack.of(self).region))
        self._topics = [sns.Topic.from_topic_arn(self, f"Topic{at}", arn) for at, arn in existing] or [self._topic()]
        self.failures = self.dead_letters(
            "failures",
            "A stream batch, a schedule or an asynchronous call was given up. Read the queue, then purge it.",
        )

    def _topic(self) -> sns.Topic:
        stack = Stack.of(self)
        # The topic is not encrypted: CloudWatch cannot use AWS's managed key, and our own costs more than the alarms.
        topic = sns.Topic(self, "Topic", topic_name=f"{self._name}-alarms", enforce_ssl=True)
        alarms = f"arn:{stack.partition}:cloudwatch:{stack.region}:{stack.account}:alarm:{self._name}-*"
        # Any topic policy replaces the default one, which is what let alarms publish.
        topic.add_to_resource_policy(
            iam.PolicyStatement(
                principals=[iam.ServicePrincipal("cloudwatch.amazonaws.com")],
                actions=["sns:Publish"],
                resources=[topic.topic_arn],
                conditions={"ArnLike": {"aws:SourceArn": alarms}},
            )
        )
        CfnOutput(stack, "AlarmTopic", value=topic.topic_arn, description="Subscribe to this for alarms.")
        return topic

    def add(
        self,
        name: str,
        description: str,
        metric: cloudwatch.Metric,
        *,
        above: float = 0,
        periods: int = 1,
        silence_is_bad: bool = False,
    ) -> None:
        missing = cloudwatch.TreatMissingData
        alarm = cloudwatch.Alarm(
            self,
            name,
            alarm_name=f"{self._name}-{name}",
            alarm_description=description,
            metric=metric,
            comparison_operator=cloudwatch.ComparisonOperator.GREATER_THAN_THRESHOLD,
            threshold=above,
            evaluation_periods=periods,
            treat_missing_data=missing.BREACHING if silence_is_bad else missing.NOT_BREACHING,
        )
        alarm.add_alarm_action(*map(actions.SnsAction, self._topics))

    def dead_letters(self, name: str, description: str, *, fifo: bool = False) -> sqs.Queue:
        """A queue that alarms while it holds anything."""
        queue = sqs.Queue(
            self,
            f"{name}-queue",
            queue_name=f"{self._name}-{name}{'.fifo' if fifo else ''}",
            retention_period=Duration.days(14),
            encryption=sqs.QueueEncryption.SQS_MANAGED,
            enforce_ssl=True,
        )
        acknowledge(queue, "SQS3", "This is where dead letters end.")
        self.add(name, description, queue.metric_approximate_number_of_messages_visible(period=PERIOD))
        return queue
