"""What goes to the event bus."""

from enum import StrEnum


class EventType(StrEnum):
    ENDPOINT_STATE = "Endpoint State Changed"
    REGION_STATE = "Region State Changed"
    ENDPOINT_DELETED = "Endpoint Deleted"
    ROLLOUT = "Rollout Changed"
    CHECKS = "Checks Finished"
    COMMAND = "Rollout Command"
    RESTARTED = "Rollout Restarted"
    REPLICA_FREED = "Replica Freed"
    DRIFT = "Drift Found"
    DRIFT_FIGHT = "Drift Repair Backed Off"
    PLACED = "Placement Changed"
    SCALED = "Autoscaled"
    ADOPTED = "Revision Adopted"
    ABANDONED = "Region Abandoned"


MEANINGS = {
    EventType.ENDPOINT_STATE: "The state or its trigger changed. Has the status, `previous_state`, `state_number`.",
    EventType.REGION_STATE: "A region's state changed. Has its `region_status` entry and `previous_state`.",
    EventType.ENDPOINT_DELETED: "The last pod and object are gone.",
    EventType.ROLLOUT: "A rollout's phase or step changed. Has `status.rollout`.",
    EventType.CHECKS: "Checks ended, or cannot run. Has `region`, `revision`, `outcome`, `message`.",
    EventType.COMMAND: "A `rollout.command` ran or was turned down. Has `id`, `action`, `accepted`, `message`.",
    EventType.RESTARTED: "An execution died and another goes on from its step. Has `revision`, `ended_execution`.",
    EventType.REPLICA_FREED: "There is no spare GPU, so an old replica makes room. Has `region`.",
    EventType.DRIFT: "Someone else changed an object. Has `region`, `object`, `field`, `change`, `manager`, `mode`, "
    "and `wanted` and `found` unless they may be secret.",
    EventType.DRIFT_FIGHT: "Another controller keeps undoing repairs. Has `region`, `message`.",
    EventType.PLACED: "The chosen regions changed. Has `regions`, and `rejections` by region.",
    EventType.SCALED: "The autoscaler changed a count. Has `region`, `before`, `replicas`, `reason`.",
    EventType.ADOPTED: "What runs in a cluster was taken into a record that lacked it. Has `region`, `revision`.",
    EventType.ABANDONED: "A region was given up without its objects being removed. Has `region`, `message`.",
}
