"""Judges whether a cluster is fit for inferfleet, from what its API says."""

from collections.abc import Callable

from inferfleet.model.base import Json

Read = Callable[[str], Json | None]
"""The object at an API path, or None if there is none."""
