"""Judging a canary. `judge.judge` is the entry; docs/analysis.md gives the method."""

from inferfleet.decide.cluster.analysis.evidence import Evidence
from inferfleet.decide.cluster.analysis.pods import Arm

__all__ = ["Arm", "Evidence"]
