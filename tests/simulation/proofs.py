"""How much of an endpoint's traffic each revision has earned, from the items, commands and statuses that a user saw."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from tests.simulation import intent

ACTIVE_PHASES = ("progressing", "baking", "awaiting_approval", "paused", "holding")


@dataclass
class Proof:
    skipped: bool = False
    """It is a first revision, or a person promoted it or rolled back to it."""
    gates: set | None = None
    """The weights of the approval steps that every item since its rollout began has had."""
    first_step: float = 0
    builtin_checks: bool = True
    own_checks: bool = True
    """Like `builtin_checks`: every item since its rollout began has had them."""
    held: dict = field(default_factory=dict)
    """By image, the highest weight that an item gave it as a held canary."""
    approvals: dict = field(default_factory=lambda: defaultdict(int))
    waiting: dict = field(default_factory=dict)
    """By region, the weight at which status said that it waits."""

    def take(self, item):
        steps = intent.steps(item)
        gates = {step["weight"] for step in steps if step.get("approve")}
        self.gates = gates if self.gates is None else self.gates & gates
        self.first_step = max(self.first_step, steps[0]["weight"])
        self.builtin_checks &= intent.has_builtin_checks(item)
        self.own_checks &= bool(item.get("rollout", {}).get("checks"))
        if canary := item["spec"].get("canary"):
            self.held[canary["image"]] = max(self.held.get(canary["image"], 0), canary.get("weight", 10))

    def needs_checks(self, *, compared):
        return not self.skipped and (self.own_checks or (self.builtin_checks and compared))

    def earned(self, region, image):
        if self.skipped:
            return 100
        limits = [*sorted(self.gates or ())[self.approvals[region] :], self.waiting.get(region, 100)]
        # A bad image fails its analysis at the first step that gives it traffic.
        return max(min(*limits, self.first_step if "bad" in image else 100), self.held.get(image, 0))


class Proofs:
    def __init__(self):
        self.by_revision, self.stable, self.previous = {}, None, None
        self.first = True
        """No region was yet reported with a ready replica that callers could reach."""
        self.promoted = False
        """A command promoted a held canary, so what serves may rightly differ from the item."""
        self._granted, self._commands, self._rollout = set(), {}, {}
        self._of_earlier_lives = set()
        """What was stable before the endpoint was deleted, and so may be in a restored table."""

    def note_write(self, item):
        if command := intent.command(item):
            self._commands.setdefault(command["id"], (command, self._rollout.get("wave", [])))

    def note_answer(self, answer):
        if not answer["accepted"] or answer["id"] not in self._commands:
            return
        command, wave = self._commands[answer["id"]]
        proof = self.by_revision.get(command["revision"], Proof())
        if command["action"] == "approve":
            for region in wave:
                proof.approvals[region] += 1
                proof.waiting.pop(region, None)
        elif command["action"] == "promote":
            self._granted.add(command["revision"])
            self.promoted |= bool(proof.held)
        elif command["action"] == "rollback":
            self._granted |= set(re.findall(r"\b[0-9a-f]{10}\b", answer["message"])) or {self.previous}

    def note_rollout(self, rollout, shares):
        """`shares` has the traffic that its revision has by region, which an edit of the steps may leave it above."""
        self._rollout = rollout
        proof = self.by_revision.setdefault(rollout["revision"], Proof())
        if rollout["phase"] == "awaiting_approval":
            proof.waiting = {region: max(rollout["weight"], shares.get(region, 0)) for region in rollout["wave"]}
        elif rollout["phase"] not in ACTIVE_PHASES:
            proof.waiting = {}

    def note_table_loss(self, alone):
        """What serves alone in a region is adopted as it is. That a step was waiting is lost with the table."""
        self._granted |= self._of_earlier_lives
        for revision, proof in self.by_revision.items():
            proof.waiting = {}
            proof.skipped |= revision in alone

    def update(self, endpoint, items, images, *, anew, served):
        """`items` are those that may be in force, and `images` has the image of each revision in a cluster."""
        self.first |= anew
        self._of_earlier_lives |= {self.stable, self.previous} if anew else set()
        self._note_restart_of_no_pods(endpoint, items, images)
        for revision in filter(None, [*images, endpoint.status.get("revision")]):
            self.by_revision.setdefault(revision, Proof())
        for revision, proof in self.by_revision.items():
            proof.skipped |= self.first or revision in self._granted
            for item in filter(None, items):
                proof.take(item)
        self.first &= not (served and any(region.get("replicas_ready") for region in endpoint.regions.values()))
        revision = endpoint.status.get("revision")
        if revision != self.stable and revision in images and self.has_passed(revision, images[revision], endpoint):
            self.previous, self.stable = self.stable, revision
            self.by_revision[revision].skipped = True

    def _note_restart_of_no_pods(self, endpoint, items, images):
        """A restart of regions that run nothing is over at once, and they later start on its revision."""
        revision, specs = endpoint.status.get("revision"), [item.get("spec", {}) for item in filter(None, items)]
        if revision and revision not in images and self.stable in images and endpoint.phase not in ACTIVE_PHASES:
            same = [spec.get("restart") for spec in specs if spec.get("image") == images[self.stable]]
            if any(isinstance(named, dict) and not any(map(endpoint.pods, named)) for named in same):
                self._granted.add(revision)

    def has_passed(self, revision, image, endpoint):
        proof = self.by_revision[revision]
        return proof.skipped or ("bad" not in image and any(proof.earned(r, image) == 100 for r in endpoint.regions))

    def forget_all_but(self, present):
        """A revision that has left the clusters has to be proven again."""
        rolling = self._rollout["revision"] if self._rollout.get("phase") in ACTIVE_PHASES else None
        self._granted.discard(self.stable)
        for revision in self.by_revision.keys() - {*present, self.stable, rolling}:
            del self.by_revision[revision]
