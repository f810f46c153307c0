"""One endpoint as its user writes it and sees it."""

from typing import NamedTuple

from tests.simulation.dynamodb import plain, typed

STATUS_FIELDS = ("status", "region_status")


def region_of(cluster):
    """A cluster's id is its region, or that with a suffix."""
    return cluster.removesuffix("-green")


class UserWrite(NamedTuple):
    """The item is None where the user deleted the row."""

    name: str
    item: dict | None


def _overlaid(values, changes):
    return {name: value for name, value in ((values or {}) | changes).items() if value is not None}


class Endpoint:
    def __init__(self, world, name):
        self.world, self.name, self.key = world, name, {"endpoint_name": {"S": name}}
        self.row_was_lost, self._parsed = False, (None, None)

    # Writes. In each, a value of None removes the field.

    def put(self, item):
        """Replaces the whole item, as other systems do, so its status is lost unless it is given."""
        item = item | {"endpoint_name": self.name, "request_id": self.world.new_id()}
        self.world.write_as_user(self, typed(item)["M"])
        self.world.record(UserWrite(self.name, item))

    def edit(self, **attributes):
        self.put(_overlaid(self.item, attributes))

    def set(self, **fields):
        self.edit(spec=_overlaid(self.item["spec"], fields))

    def set_rollout(self, **fields):
        self.edit(rollout=_overlaid(self.item.get("rollout"), fields))

    def command(self, action, **fields):
        """Addresses the rollout that status shows, as the CLI does."""
        revision = self.status["revision"] if action == "rollback" else self.rollout["revision"]
        step = {"step": self.rollout["step"]} if action == "approve" else {}
        self.set_rollout(command={"id": self.world.new_id(), "action": action, "revision": revision} | step | fields)

    def delete_row(self):
        self.world.write_as_user(self, None)
        self.world.record(UserWrite(self.name, None))

    def lose_row(self):
        """The row goes with no stream record, as when the table is restored to before it was written."""
        self.world.items.partitions.pop(self.name, None)
        self.row_was_lost = True
        self.world.disturb()

    # Reads.

    @property
    def item(self):
        row = self.world.items.get(self.key)
        if row is not self._parsed[0]:
            self._parsed = (row, row and plain({"M": row}))
        return self._parsed[1]

    @property
    def status(self):
        return (self.item or {}).get("status") or {}

    @property
    def regions(self):
        return (self.item or {}).get("region_status") or {}

    @property
    def state(self):
        return self.status.get("state")

    @property
    def rollout(self):
        return self.status.get("rollout") or {}

    @property
    def phase(self):
        return self.rollout.get("phase")

    @property
    def failure(self):
        return (self.status.get("failure") or {}).get("code")

    @property
    def history(self):
        return self.world.product.history(self.name)

    def status_in(self, cluster):
        """Its region's entry, if that describes this cluster."""
        status = self.regions.get(region_of(cluster), {})
        return status if status.get("cluster") == cluster else {}

    def events(self, kind):
        return [event.detail for event in self.world.events if (event.endpoint, event.kind) == (self.name, kind)]

    def pods(self, region):
        return self.world.clusters[region].pods_of(self.name)

    def ready(self, region):
        """The image of each replica that serves."""
        return sorted(pod.image for pod in self.world.clusters[region].serving(self.name))

    def ready_by_region(self):
        return {region: self.ready(region) for region in self.world.clusters if self.pods(region)}

    def loads(self, region):
        """The image of each replica that ever began to load, in order."""
        return [image for name, image in self.world.clusters[region].loads if name == self.name]

    def objects(self, region, *kinds):
        return self.world.clusters[region].owned(self.name, *kinds)

    def traffic(self, region):
        """For each backend of the route: its percentage, and the images of its ready replicas."""
        cluster = self.world.clusters[region]
        return [
            (share, [pod.image for pod in cluster.serving(self.name) if pod.revision == revision])
            for revision, share in cluster.shares(self.name).items()
        ]

    def share(self, region, image):
        return sum(share for share, images in self.traffic(region) if image in images)
