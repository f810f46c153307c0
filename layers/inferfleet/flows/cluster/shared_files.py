"""The ConfigMaps that carry our programs into pods. Each is named for its content, and never changes."""

from inferfleet.adapters.kubernetes.kube import ApiError, Kube
from inferfleet.decide.cluster.live import ref_of
from inferfleet.model.base import Json
from inferfleet.model.kinds import CONFIG_MAP


def ensure_config_map(kube: Kube, wanted: Json) -> None:
    if kube.get(ref := ref_of(CONFIG_MAP, wanted)) is None:
        try:
            kube.apply(ref, wanted, None)
        except ApiError as error:
            if error.status != 409:
                raise
