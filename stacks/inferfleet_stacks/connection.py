"""An installation as other stacks see it: where to write items, and where to hear of them."""

from aws_cdk import Stack, Token
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from constructs import Construct

from inferfleet.model.api.events import EventType
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.resources import EVENT_SOURCE, Resources
from inferfleet_stacks import access


class Connection(Construct):
    """This construct refers to resources only by name, so the installation may be in this app or in another."""

    def __init__(self, scope: Construct, id: str, settings: Settings) -> None:
        super().__init__(scope, id)
        self._resources = Resources(settings)
        self.table_name = self._resources.endpoints_table

    def grant_write(self, grantee: iam.IGrantable) -> None:
        """Lets the grantee read and write items."""
        grantee.grant_principal.add_to_principal_policy(access.writer(self._resources))

    def on_event(self, id: str, *types: str, detail: Json | None = None) -> events.Rule:
        """A rule for events of these types, such as "Rollout Changed"; by default for all."""
        resources, region = self._resources, Stack.of(self).region
        if not Token.is_unresolved(region) and region != resources.settings.home_region:
            raise ValueError(f"a rule must be in the bus's region, {resources.settings.home_region}, not in {region}")
        pattern = events.EventPattern(
            source=[EVENT_SOURCE], detail_type=[EventType(one).value for one in types] or None, detail=detail
        )
        bus = events.EventBus.from_event_bus_name(self, f"{id}Bus", resources.event_bus)
        return events.Rule(self, id, event_bus=bus, event_pattern=pattern)
