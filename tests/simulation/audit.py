"""Keeps what the promises need to know of the past, and checks them after every task."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.simulation import intent
from tests.simulation.cluster import WORKLOADS, Loss, Removal, Write, image_of
from tests.simulation.dynamodb import plain
from tests.simulation.endpoint import UserWrite, region_of
from tests.simulation.jobs import Checked
from tests.simulation.kubernetes import INSTANCE, REVISION, label
from tests.simulation.proofs import Proofs
from tests.simulation.world import SWEEP_SECONDS, Event, ItemWrite, TableLoss


class Overwrite(NamedTuple):
    """The product changed an item, which its user had last written like this."""

    written: dict | None
    before: dict | None
    after: dict | None


@dataclass
class RegionPast:
    """One endpoint's past in one cluster."""

    level: int = 0
    """The replicas that served when the product was last caught up."""
    harmed: list = field(default_factory=list)
    """The revision of each replica that a fault took, and that the product may not have seen go."""
    crowded: bool = False
    """A pod has found no node since the endpoint last ran one revision with every pod placed."""
    may_be_freed: bool = False
    """While it was crowded, the item allowed downtime or nothing served, so the last old replica may have made room."""
    shares: dict = field(default_factory=dict)
    shares_before: dict = field(default_factory=dict)
    replicas: dict = field(default_factory=dict)
    replicas_before: dict = field(default_factory=dict)
    images: dict = field(default_factory=dict)
    routed_at: dict = field(default_factory=dict)
    """By revision, when it last had a share of the traffic."""
    checked: set = field(default_factory=set)
    """The revisions of which a pod has passed a check's Job."""
    reached: set = field(default_factory=set)
    """The revisions that a caller could reach at some time since they came to the cluster."""
    uncompared: set = field(default_factory=set)
    """The revisions that were asked for while nothing served, so that analysis had no baseline."""
    alone_at: dict = field(default_factory=dict)
    """By revision, when it last had ready pods while another revision that was asked for had none."""

    def share_of(self, revision):
        """Without a gateway the share follows the pods, so a revision that is asked for alone has it all."""
        alone = 0 < self.replicas.get(revision, 0) == sum(self.replicas.values())
        return self.shares.get(revision, 0) if self.shares else 100 * alone


@dataclass
class Past:
    written: dict | None = None
    written_at: float = 0
    new_command: dict | None = None
    """The command that the last write added."""
    command_was_timely: bool = False
    """The rollout that it names was waiting, so that it could not end before the command was read."""
    items: list = field(default_factory=list)
    """Those that may be in force: the last that is known to be accepted, and every later one."""
    accepted_at: float = 0
    autoscaled: bool = False
    table_lost_since_write: bool = False
    anew: bool = False
    """It was deleted and written again, or had neither a record nor a status, and the product has yet to catch up."""
    undisturbed: bool = False
    """It was healthy and caught up, and nothing has happened since that may start or stop a pod."""
    failed: set = field(default_factory=set)
    """Revisions whose rollout failed or was aborted."""
    paused: str | None = None
    """The revision that a command paused, while the item asks for it and has the command."""
    progress: tuple = ()
    progress_at: float = 0
    proofs: Proofs = field(default_factory=Proofs)
    regions: dict = field(default_factory=lambda: defaultdict(RegionPast))

    def fewest_replicas(self, region):
        fewest = min((intent.fewest_replicas(item, region) for item in self.items), default=0)
        return min(fewest, 1) if self.autoscaled else fewest

    def may_scale_down(self, region):
        return self.autoscaled or len({intent.fewest_replicas(item, region) for item in self.items}) > 1

    @property
    def allows_downtime(self):
        return any(map(intent.allows_downtime, self.items))


class Audit:
    def __init__(self, world, after_each_task, once_caught_up):
        self.world, self._after_each_task, self._once_caught_up = world, after_each_task, once_caught_up
        self.pasts, self.news, self.recovering = defaultdict(Past), [], False
        self.lost_at, self._checked, self._was_caught_up = 0, None, False
        self.always_routed, self.keys = True, {}
        """By name: each key's hash, or None if it was revoked, as commands have set it since the table was lost."""
        world.recorders.append(self._record)
        world.watchers[:] = [self.check]

    def recent(self, kind):
        """What has happened since the last check."""
        return [happening for happening in self.news if isinstance(happening, kind)]

    def sites(self):
        """Each endpoint, with its past, in each cluster that can be reached. A cluster goes by its id."""
        for name, endpoint in self.world.endpoints.items():
            for region, cluster in self.world.clusters.items():
                if cluster.up:
                    yield endpoint, self.pasts[name], region, cluster

    def frozen(self, endpoint):
        """After a loss of the table, the clusters are left as they are until an item is accepted."""
        past = self.pasts[endpoint.name]
        unaccepted = endpoint.item is None or intent.is_refused(endpoint.status)
        return self.recovering or (self.lost_at > past.accepted_at and unaccepted)

    def expect_changes(self):
        """Something outside the items has changed that may rightly start or stop pods."""
        for past in self.pasts.values():
            past.undisturbed, past.progress = False, ()

    def _record(self, happening):
        match happening:
            case UserWrite(name, item):
                past = self.pasts[name]
                past.anew |= bool(past.items) and intent.is_deleted(past.written)
                command, earlier = (intent.command(one) for one in (item, past.written))
                past.new_command = command if command != earlier else None
                same = (
                    past.paused
                    and command == earlier
                    and intent.revision_fields(item) == intent.revision_fields(past.written)
                )
                past.paused = past.paused if same and not intent.is_deleted(item) else None
                waiting = self.world.endpoints[name].phase == "awaiting_approval"
                past.command_was_timely = waiting and self._was_caught_up and not self.recovering
                past.written, past.written_at, self._was_caught_up = item, self.world.now, False
                past.undisturbed, past.table_lost_since_write, past.progress = False, False, ()
                past.items.append(item)
                past.autoscaled |= item is not None and "autoscaling" in item["spec"]
                past.proofs.note_write(item)
            case ItemWrite(before, after):
                written = self.pasts[(after or before)["endpoint_name"]["S"]].written
                happening = Overwrite(written, *(row and plain({"M": row}) for row in (before, after)))
            case Event(name, "Rollout Command", answer):
                past = self.pasts[name]
                past.proofs.note_answer(answer)
                if (
                    answer["accepted"]
                    and answer["action"] == "pause"
                    and answer["id"] == (past.new_command or {}).get("id")
                ):
                    past.paused = past.new_command["revision"]
            case Event(name, "Rollout Changed", rollout):
                regions = self.pasts[name].regions
                each = sorted((here.share_of(rollout["revision"]), region_of(id)) for id, here in regions.items())
                shares = {region: share for share, region in each}
                self.pasts[name].proofs.note_rollout(rollout, shares)
                if rollout["phase"] in ("rolling_back", "rolled_back"):
                    self.pasts[name].failed.add(rollout["revision"])
            case Loss(region, leader, "fault" | "evicted"):
                past = self.pasts[leader.endpoint]
                past.regions[region].harmed.append(leader.revision)
                past.undisturbed = False
            case Checked(region, pod):
                self.pasts[pod.endpoint].regions[region].checked.add(pod.revision)
            case TableLoss():
                self.recovering, self.lost_at = True, self.world.now
                for past in self.pasts.values():
                    past.table_lost_since_write, past.progress = True, ()
                    asked = [[revision for revision, n in one.replicas.items() if n] for one in past.regions.values()]
                    whole = {r for one in past.regions.values() for r, share in one.shares.items() if share == 100}
                    past.proofs.note_table_loss(whole | {only[0] for only in asked if len(only) == 1})
        self.news.append(happening)

    def check(self):
        world = self.world
        if self.news or world.errors or self._checked != world.activity:
            self._follow()
            for promise in self._after_each_task:
                promise(self)
            self.news, self._checked = [], world.activity
        self._was_caught_up = world.caught_up
        if self._was_caught_up:
            for promise in self._once_caught_up:
                promise(self)
            self._catch_up()

    def _follow(self):
        world = self.world
        written = {(label(one.after or one.before, INSTANCE), one.region) for one in self.recent(Write)}
        written |= set(self.recent(Removal))
        for name, endpoint in world.endpoints.items():
            past, images = self.pasts[name], {}
            for region, cluster in world.clusters.items():
                here = past.regions[region]
                here.shares_before, here.replicas_before = here.shares, here.replicas
                here.level = here.level if any(here.replicas.values()) else 0
                here.routed_at |= {revision: world.now for revision, share in here.shares.items() if share}
                if (name, region) in written:
                    here.shares, here.replicas = cluster.shares(name), cluster.replicas(name)
                    here.images = {label(one, REVISION): image_of(one) for one in cluster.owned(name, *WORKLOADS)}
                here.reached &= here.images.keys()
                if here.images:
                    images |= here.images
                    if here.reached != here.images.keys():
                        here.reached |= {pod.revision for pod in cluster.reached(name)}
                    self._follow_pods(here, cluster.pods_of(name))
                    here.may_be_freed |= here.crowded and (past.allows_downtime or not cluster.serving(name))
            # This is the one accepted gap: with neither a record nor a status, nothing says what served.
            past.anew |= self.recovering and not endpoint.status
            served = any(here.reached for here in past.regions.values())
            past.proofs.update(endpoint, past.items, images, anew=past.anew, served=served)

    def _follow_pods(self, here, pods):
        here.crowded |= any(pod.phase == "pending" for pod in pods)
        asked = {revision for revision, count in here.replicas.items() if count}
        ready = {pod.revision for pod in pods if pod.serves}
        here.uncompared = here.uncompared & (asked | ready) if ready else asked
        # A gang that cannot be placed gives its pods back, and is not asked for until it is tried again.
        if len(ready) == 1 and (asked - ready or (here.crowded and ready <= here.alone_at.keys())):
            here.alone_at[ready.pop()] = self.world.now

    def _catch_up(self):
        world = self.world
        all_up = all(cluster.up for cluster in world.clusters.values())
        self.recovering &= not all_up
        for endpoint, past, region, cluster in self.sites():
            here, pods = past.regions[region], cluster.pods_of(endpoint.name)
            here.level, here.harmed = sum(pod.serves for pod in pods), []
            here.alone_at = {one: at for one, at in here.alone_at.items() if world.now - at < SWEEP_SECONDS}
            self._follow_pods(here, pods)
            here.crowded &= len(here.replicas) > 1 or any(pod.phase == "pending" for pod in pods)
            here.may_be_freed &= here.crowded
        for name, endpoint in world.endpoints.items():
            past, status = self.pasts[name], endpoint.status
            if endpoint.item is None or intent.is_deleted(past.written):
                gone = intent.is_deleted(past.written) and not any(here.images for here in past.regions.values())
                past.items = past.items[-1:] if gone else past.items
            elif not intent.is_refused(status) and "pinning" not in status.get("message", ""):
                # A dark cluster has yet to get what earlier items decided.
                past.items, past.accepted_at = past.items[-1:] if all_up else past.items, world.now
                past.anew &= not all_up
            past.proofs.forget_all_but(revision for here in past.regions.values() for revision in here.images)
            past.undisturbed = all_up and self.is_settled(endpoint)
            past.proofs.promoted &= not past.undisturbed

    def is_settled(self, endpoint):
        spec = endpoint.item["spec"] if endpoint.item else {}
        images = {spec.get("image"), spec.get("canary", {}).get("image")}
        pods = [pod for region in self.world.clusters for pod in endpoint.pods(region)]
        return (
            endpoint.state == "HEALTHY"
            and "autoscaling" not in spec
            and all(pod.image == spec["image"] for pod in pods if pod.revision == endpoint.status["revision"])
            and all(pod.phase == "ready" and pod.image in images and not pod.node.cordoned_at for pod in pods)
            and ("placement" not in endpoint.item or not self.world.cluster_orders)
            and all(region["state"] == "running" for region in endpoint.regions.values())
        )
