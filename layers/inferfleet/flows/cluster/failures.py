"""Tells the control plane why assignments are not applied."""

from collections.abc import Mapping

from inferfleet.adapters.store.records import NewerRecordError
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.model.failure import Code, failure
from inferfleet.model.resources import Partition
from inferfleet.model.state.observation import ApplyFailure


def outdated(context: ClusterContext, error: NewerRecordError) -> ApplyFailure:
    message = f"{error}; upgrade the stack {context.settings.stack(context.cluster_id)}"
    return ApplyFailure(generation=None, failure=failure(Code.STACK_OUTDATED, message))


def store_failures(
    context: ClusterContext, latest: Mapping[str, ApplyFailure | None], stored: Mapping[str, ApplyFailure]
) -> None:
    for name, one in latest.items():
        if one != stored.get(name):
            context.state.write(Partition.APPLY_FAILURE, name, one)
