"""The product's one error type, and the one table that says what to do about each code."""

from dataclasses import dataclass
from enum import StrEnum

from pydantic import BaseModel

from inferfleet.weights.errors import RULES


class Action(StrEnum):
    RETRY = "retry"
    WAIT = "wait"
    WAIT_BRIEFLY = "wait briefly"
    ROLL_BACK = "roll back"
    REFUSE = "refuse"


class Code(StrEnum):
    INVALID_CONFIG = "INVALID_CONFIG"
    PATH_TAKEN = "PATH_TAKEN"
    MODEL_NAME_TAKEN = "MODEL_NAME_TAKEN"
    GATEWAY_FULL = "GATEWAY_FULL"
    NO_CAPACITY = "NO_CAPACITY"
    GANG_API_MISSING = "GANG_API_MISSING"
    GANG_INCOMPLETE = "GANG_INCOMPLETE"
    CLUSTER_UNREACHABLE = "CLUSTER_UNREACHABLE"
    ACCESS_DENIED = "ACCESS_DENIED"
    API_MISSING = "API_MISSING"
    NAME_CONFLICT = "NAME_CONFLICT"
    REJECTED = "REJECTED"
    BINDING_PENDING = "BINDING_PENDING"
    ROUTE_PENDING = "ROUTE_PENDING"
    ROUTE_REJECTED = "ROUTE_REJECTED"
    BALANCER_PENDING = "BALANCER_PENDING"
    BALANCER_UNREADABLE = "BALANCER_UNREADABLE"
    ROUTER_PENDING = "ROUTER_PENDING"
    QUOTA_EXCEEDED = "QUOTA_EXCEEDED"
    POD_REJECTED = "POD_REJECTED"
    UNSCHEDULABLE = "UNSCHEDULABLE"
    IMAGE_PULL = "IMAGE_PULL"
    MISSING_REFERENCE = "MISSING_REFERENCE"
    MOUNT_FAILED = "MOUNT_FAILED"
    CRASH_LOOP = "CRASH_LOOP"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    OUT_OF_DISK = "OUT_OF_DISK"
    NOT_READY = "NOT_READY"
    CHECK_FAILED = "CHECK_FAILED"
    CHECK_BLOCKED = "CHECK_BLOCKED"
    ANALYSIS_FAILED = "ANALYSIS_FAILED"
    LOAD_UNREADABLE = "LOAD_UNREADABLE"
    STACK_OUTDATED = "STACK_OUTDATED"
    UNACCOUNTED = "UNACCOUNTED"
    ABORTED = "ABORTED"
    INTERNAL_ERROR = "INTERNAL_ERROR"
    WEIGHTS_INVALID_OPTIONS = "WEIGHTS_INVALID_OPTIONS"
    WEIGHTS_MISS = "WEIGHTS_MISS"
    WEIGHTS_CACHE_UNUSABLE = "WEIGHTS_CACHE_UNUSABLE"
    WEIGHTS_CORRUPT_MANIFEST = "WEIGHTS_CORRUPT_MANIFEST"
    WEIGHTS_INCOMPATIBLE_MANIFEST = "WEIGHTS_INCOMPATIBLE_MANIFEST"
    WEIGHTS_CORRUPT_ENTRY = "WEIGHTS_CORRUPT_ENTRY"
    WEIGHTS_IDENTITY_COLLISION = "WEIGHTS_IDENTITY_COLLISION"
    WEIGHTS_NOT_FOUND = "WEIGHTS_NOT_FOUND"
    WEIGHTS_ACCESS_DENIED = "WEIGHTS_ACCESS_DENIED"
    WEIGHTS_GATED = "WEIGHTS_GATED"
    WEIGHTS_SOURCE_CHANGED = "WEIGHTS_SOURCE_CHANGED"
    WEIGHTS_TIMEOUT = "WEIGHTS_TIMEOUT"
    WEIGHTS_UNAVAILABLE = "WEIGHTS_UNAVAILABLE"
    WEIGHTS_CHECKSUM_MISMATCH = "WEIGHTS_CHECKSUM_MISMATCH"
    WEIGHTS_BUILD_TIMEOUT = "WEIGHTS_BUILD_TIMEOUT"
    WEIGHTS_INTERNAL_ERROR = "WEIGHTS_INTERNAL_ERROR"
    WEIGHTS_TOO_LARGE = "WEIGHTS_TOO_LARGE"
    WEIGHTS_STORE_LIMIT = "WEIGHTS_STORE_LIMIT"
    WEIGHTS_NO_SPACE = "WEIGHTS_NO_SPACE"
    WEIGHTS_ACTIVE_LEASE = "WEIGHTS_ACTIVE_LEASE"
    WEIGHTS_PUBLICATION_FAILED = "WEIGHTS_PUBLICATION_FAILED"
    WEIGHTS_QUARANTINE_FAILED = "WEIGHTS_QUARANTINE_FAILED"
    WEIGHTS_HANDOVER_FAILED = "WEIGHTS_HANDOVER_FAILED"


@dataclass(frozen=True)
class Policy:
    stage: str
    action: Action
    meaning: str


POLICY = {
    Code.INVALID_CONFIG: Policy("configuration", Action.REFUSE, "The item has errors; the message lists them."),
    Code.PATH_TAKEN: Policy("configuration", Action.RETRY, "Another endpoint's path equals or overlaps this one."),
    Code.MODEL_NAME_TAKEN: Policy(
        "configuration", Action.RETRY, "Another endpoint has this `model_name` at the router."
    ),
    Code.GATEWAY_FULL: Policy("configuration", Action.RETRY, "No load balancer of a cluster has target groups left."),
    Code.NO_CAPACITY: Policy("placement", Action.RETRY, "Too few regions fit; the message has each one's reason."),
    Code.GANG_API_MISSING: Policy("apply", Action.ROLL_BACK, "The cluster has no LeaderWorkerSet API."),
    Code.GANG_INCOMPLETE: Policy(
        "scheduling", Action.ROLL_BACK, "A group stayed partly placed, and gave its GPUs back."
    ),
    Code.CLUSTER_UNREACHABLE: Policy("cluster", Action.RETRY, "The cluster's API does not answer, or is overloaded."),
    Code.ACCESS_DENIED: Policy("cluster", Action.RETRY, "The access entry or the RBAC is missing."),
    Code.API_MISSING: Policy("cluster", Action.RETRY, "The cluster lacks a namespace or a kind that we need."),
    Code.NAME_CONFLICT: Policy("apply", Action.ROLL_BACK, "An object that is not ours has a name that we need."),
    Code.REJECTED: Policy("apply", Action.ROLL_BACK, "The cluster refused an object as invalid."),
    Code.BINDING_PENDING: Policy("routing", Action.RETRY, "Pods wait for the load balancer's target group."),
    Code.ROUTE_PENDING: Policy("routing", Action.WAIT, "The gateway has not answered for the route."),
    Code.ROUTE_REJECTED: Policy("routing", Action.WAIT_BRIEFLY, "The gateway refused the route."),
    Code.BALANCER_PENDING: Policy("routing", Action.WAIT, "AWS does not show the new weights and healthy targets."),
    Code.BALANCER_UNREADABLE: Policy("routing", Action.RETRY, "The load balancer cannot be read, so old pods stay."),
    Code.ROUTER_PENDING: Policy("routing", Action.RETRY, "The router is down, or not all its pods have the weights."),
    Code.QUOTA_EXCEEDED: Policy("scheduling", Action.WAIT, "The namespace's quota has no room for a pod."),
    Code.POD_REJECTED: Policy("scheduling", Action.WAIT_BRIEFLY, "Admission refused the pod."),
    Code.UNSCHEDULABLE: Policy("scheduling", Action.WAIT, "No node fits; the message has the scheduler's reason."),
    Code.IMAGE_PULL: Policy("startup", Action.WAIT_BRIEFLY, "The image cannot be pulled."),
    Code.MISSING_REFERENCE: Policy("startup", Action.WAIT_BRIEFLY, "A Secret, ConfigMap or key does not exist."),
    Code.MOUNT_FAILED: Policy("startup", Action.WAIT, "A volume does not mount."),
    Code.CRASH_LOOP: Policy("startup", Action.WAIT, "A container exits. Final after `max_constructor_retry_count`."),
    Code.OUT_OF_MEMORY: Policy("startup", Action.WAIT, "A container ran out of memory. Final as for `CRASH_LOOP`."),
    Code.OUT_OF_DISK: Policy("startup", Action.WAIT, "A pod was evicted for want of disk. Final as for `CRASH_LOOP`."),
    Code.NOT_READY: Policy("startup", Action.WAIT, "A pod does not pass its health check."),
    Code.CHECK_FAILED: Policy("checks", Action.ROLL_BACK, "The revision's answers failed a check."),
    Code.CHECK_BLOCKED: Policy("checks", Action.RETRY, "The checks cannot run, so the revision waits."),
    Code.ANALYSIS_FAILED: Policy("analysis", Action.ROLL_BACK, "The canary did worse than the rollout allows."),
    Code.LOAD_UNREADABLE: Policy("scaling", Action.RETRY, "The autoscaler cannot read the queue that it follows."),
    Code.STACK_OUTDATED: Policy("control", Action.RETRY, "One stack cannot read another's records; deploy the older."),
    Code.UNACCOUNTED: Policy("control", Action.RETRY, "The state table lost what a region needs; see the message."),
    Code.ABORTED: Policy("rollout", Action.ROLL_BACK, "Someone aborted the rollout or rolled it back."),
    Code.INTERNAL_ERROR: Policy("control", Action.RETRY, "A fault in inferfleet; the functions' logs have the place."),
    # Pods cannot import this module, so the weight runtime keeps its own rows.
    **{
        Code(code): Policy(rule.stage, Action.WAIT if rule.retryable else Action.ROLL_BACK, rule.meaning)
        for code, rule in RULES.items()
    },
}

NO_ROOM = (Code.UNSCHEDULABLE, Code.QUOTA_EXCEEDED)

# Messages are cut because an item is limited to 400 KB, and its status has one message per region.
LONGEST_MESSAGE = 500
LONGEST_REFUSAL = 6000


class Failure(BaseModel, frozen=True, extra="forbid"):
    stage: str
    code: Code
    retryable: bool
    message: str

    @property
    def action(self) -> Action:
        return POLICY[self.code].action


def clip(text: str, limit: int = LONGEST_MESSAGE) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def failure(code: Code, message: str) -> Failure:
    policy = POLICY[code]
    return Failure(
        stage=policy.stage,
        code=code,
        retryable=policy.action not in (Action.ROLL_BACK, Action.REFUSE),
        message=clip(message, LONGEST_REFUSAL if policy.stage in ("configuration", "placement") else LONGEST_MESSAGE),
    )


class FailureError(Exception):
    def __init__(self, code: Code, message: str) -> None:
        self.failure = failure(code, message)
        super().__init__(self.failure.message)
