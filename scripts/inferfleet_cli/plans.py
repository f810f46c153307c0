"""A plan as text, and as Markdown for a pull request."""

import re
from dataclasses import dataclass

from inferfleet.decide.render.spec_diff import Difference
from inferfleet.model.api.preview import Preview, RegionPreview
from inferfleet.model.base import Json
from inferfleet_cli.show import safe


@dataclass(frozen=True)
class Plan:
    preview: Preview
    changes: list[Difference]

    @property
    def refused(self) -> bool:
        return bool(self.preview.refusal) or any(one.dry_run.errors for one in self.preview.regions.values())

    @property
    def differs(self) -> bool:
        """Whether the file and the item do. A cluster that lags behind an equal item does not count."""
        return bool(self.changes)

    def as_json(self) -> Json:
        return self.preview.model_dump(mode="json") | {"changes": [one.model_dump() for one in self.changes]}


def described(change: Difference) -> str:
    if change.before is None and change.after is None:
        return f"{change.field} {change.change}"
    return f"{change.field}: {change.before or '(none)'} -> {change.after or '(none)'}"


def _in_region(region: str, one: RegionPreview) -> list[str]:
    if not (one.dry_run.objects or one.dry_run.errors):
        return [f"{region}: no change"]
    now, after = ("unknown" if cost is None else f"{cost:.2f}" for cost in (one.cost_now, one.cost_after))
    return [
        f"{region}: {'restarts pods' if one.restarts_pods else 'no restart'}; "
        f"replicas {one.replicas_now} -> {one.replicas_after}; "
        f"GPUs {one.gpus_now} -> {one.gpus_after}, {one.gpus_at_peak} at the peak; USD an hour {now} -> {after}",
        *(f"  pod: {field}" for field in one.pod_fields),
        *(f"  {c.action} {c.object}{': ' if c.fields else ''}{', '.join(c.fields)}" for c in one.dry_run.objects),
        *(f"  error: {error}" for error in one.dry_run.errors),
    ]


def _lines(plan: Plan) -> list[str]:
    preview = plan.preview
    lines = [
        *map(described, plan.changes),
        *preview.notes,
        *([f"refused: {preview.refusal}"] if preview.refusal else []),
        *(line for region, one in preview.regions.items() for line in _in_region(region, one)),
        *(f"then {step}" for step in preview.steps),
    ]
    return [safe(line) for line in lines]


def as_text(plans: list[Plan], pruned: list[str]) -> str:
    parts = ["\n  ".join([f"{plan.preview.endpoint_name}:", *_lines(plan)]) for plan in plans]
    return "\n".join([*parts, *(f"{safe(name)}:\n  is deleted" for name in pruned)])


def _fenced(lines: list[str]) -> str:
    """Users' text stays text in a block whose fence is longer than any run of backticks in it."""
    text = "\n".join(lines)
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}text\n{text}\n{fence}"


def as_markdown(plans: list[Plan], pruned: list[str]) -> str:
    shown = [plan for plan in plans if plan.differs or plan.refused]
    refused = sum(plan.refused for plan in plans)
    counts = f"{len(shown) - refused} to change, {len(pruned)} to delete, {refused} refused"
    parts = [f"### inferfleet: {counts}, {len(plans) - len(shown)} unchanged"]
    parts += [f"#### {plan.preview.endpoint_name}\n\n{_fenced(_lines(plan))}" for plan in shown]
    parts += [f"#### To delete\n\n{_fenced([safe(name) for name in pruned])}"] if pruned else []
    return "\n\n".join(parts)
