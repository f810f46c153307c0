"""Reads the text of a pod's /metrics, for the canary analysis and for the autoscaler."""

from collections import defaultdict
from collections.abc import Iterable

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from inferfleet.model.engines import ENGINES, Framework, Metrics

_FAMILIES = [engine.metrics for engine in ENGINES.values() if engine.metrics]


def family_of(text: str, framework: Framework) -> Metrics | None:
    """The metrics of whichever known engine wrote the text, since an image's name may mislead."""
    preset = ENGINES[framework].metrics
    for metrics in [preset, *_FAMILIES] if preset else _FAMILIES:
        if text.startswith(metrics.prefix) or f"\n{metrics.prefix}" in text or f"# TYPE {metrics.prefix}" in text:
            return metrics
    return None


def samples_in(text: str, names: Iterable[str]) -> defaultdict[str, list[Sample]]:
    """The samples of these metrics, by name. Raises ValueError if one of their lines is malformed."""
    # Nearly all of the text is histogram buckets, and the parser is slow. Dropping the TYPE lines also stops it
    # from renaming Triton's and TGI's counters, which lack the `_total` suffix.
    starts = tuple(names)
    wanted = "\n".join(line for line in text.split("\n") if line.startswith(starts))
    samples: defaultdict[str, list[Sample]] = defaultdict(list)
    try:
        for family in text_string_to_metric_families(wanted):
            for sample in family.samples:
                samples[sample.name].append(sample)
    except IndexError as cut:
        raise ValueError("a line is cut short") from cut
    return samples
