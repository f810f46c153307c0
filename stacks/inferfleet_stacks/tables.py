"""The endpoints table and the state table."""

from aws_cdk import RemovalPolicy
from aws_cdk import aws_dynamodb as dynamodb
from constructs import Construct

from inferfleet.model.resources import EXPIRY, Resources


class Tables(Construct):
    def __init__(self, scope: Construct, resources: Resources) -> None:
        super().__init__(scope, "Tables")
        endpoints, state = resources.settings.endpoints_table, resources.settings.state_table
        self.endpoints_stream = (
            endpoints.stream_arn if endpoints else self._create("Endpoints", resources.endpoints_table, "endpoint_name")
        )
        self.state_stream = (
            state.stream_arn if state else self._create("State", resources.state_table, "pk", "sk", ttl=EXPIRY)
        )

    def _create(self, id: str, name: str, key: str, sort_key: str | None = None, ttl: str | None = None) -> str:
        text = dynamodb.AttributeType.STRING
        table = dynamodb.Table(
            self,
            id,
            table_name=name,
            partition_key=dynamodb.Attribute(name=key, type=text),
            sort_key=dynamodb.Attribute(name=sort_key, type=text) if sort_key else None,
            time_to_live_attribute=ttl,
            billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
            stream=dynamodb.StreamViewType.NEW_AND_OLD_IMAGES,
            removal_policy=RemovalPolicy.RETAIN,
            deletion_protection=True,
            point_in_time_recovery_specification=dynamodb.PointInTimeRecoverySpecification(
                point_in_time_recovery_enabled=True
            ),
        )
        assert table.table_stream_arn
        return table.table_stream_arn
