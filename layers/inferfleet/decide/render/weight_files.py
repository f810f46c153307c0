"""Which of a model's files are worth fetching."""

import posixpath
import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

_HOUSEKEEPING = re.compile(r"(^|/)(\.git[^/]*|\.cache|\.DS_Store)(/|$)|(^|/)\.nfs[^/]*$")
# Beside `model*.safetensors`, repositories keep the same weights for other runtimes, and the trainer's state.
_OTHER_FORMATS = re.compile(
    r"(pytorch_model|tf_model|flax_model|rust_model)[^/]*\.(bin|h5|msgpack|ot)(\.index(\.\w+)?\.json)?"
    r"|[^/]*\.(onnx|onnx_data|onnx\.data|tflite|mlmodel|gguf)"
    r"|(optimizer|scheduler|rng_state[^/]*)\.pth?"
    r"|(onnx|openvino|coreml|original|metal)/.*"
)
_SAFETENSORS = re.compile(r"model([-.][^/]*)?\.safetensors")
_PICKLES = ".bin", ".pt", ".pth", ".ckpt"


def worth_loading(names: Collection[str], only: Sequence[str] = ()) -> list[str]:
    """A file is left out only where safetensors stand in for it: other `.bin` files may be adapters or projectors."""
    if only:
        return [name for name in names if any(fnmatchcase(name, pattern) for pattern in only)]
    models = {
        name.removesuffix(posixpath.basename(name))
        for name in names
        if _SAFETENSORS.fullmatch(posixpath.basename(name))
    }

    def redundant(name: str) -> bool:
        stem, suffix = posixpath.splitext(name)
        if suffix in _PICKLES and f"{stem}.safetensors" in names:
            return True
        return any(name.startswith(folder) and _OTHER_FORMATS.fullmatch(name[len(folder) :]) for folder in models)

    return [name for name in names if not _HOUSEKEEPING.search(name) and not redundant(name)]
