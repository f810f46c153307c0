"""The engine's command line: the preset's flags merged with the user's."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from inferfleet.model.api.spec import Spec
from inferfleet.model.api.weights import is_s3
from inferfleet.model.image import Image

MODELS_MOUNT = "/models"


@dataclass(frozen=True)
class Launch:
    command: list[str]
    args: list[str]
    port: int
    drains: bool
    """Whether the engine finishes its requests on SIGTERM."""


def flag_value(arguments: list[str], spellings: tuple[str, ...]) -> str | None:
    """What follows the last use of a flag: None if it is not there, and "" if nothing follows."""
    found = None
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        flag, equals, value = word.partition("=")
        if flag.replace("_", "-") in spellings:
            found = value if equals else following
    return found


def model_of(spec: Spec) -> tuple[str | None, str | None]:
    """What the engine is to load, and which Hugging Face revision of it."""
    if is_s3(spec.model_source):
        return spec.model_source, None
    if spec.model_source:
        model, _, revision = spec.model_source.partition("@")
        return model, revision or None
    if spec.model_path:
        path = PurePosixPath(spec.model_path)
        return str(
            path if path.is_relative_to(MODELS_MOUNT) else MODELS_MOUNT / PurePosixPath(str(path).lstrip("/"))
        ), None
    return None, None


def _takes_drain_flag(spec: Spec) -> bool:
    since = spec.engine.drain_flag_since
    if since is None:
        return True
    # A tag on someone's own build numbers that build, and says nothing of the engine inside.
    image = Image.parse(spec.image)
    release = re.match(r"v(\d+)\.(\d+)\.\d", image.tag or "")
    official = spec.engine.official is not None and spec.engine.official in image.repository
    return official and release is not None and (int(release[1]), int(release[2])) >= since


def _names_model(spec: Spec) -> bool:
    by_position = bool(spec.args) and not spec.args[0].startswith("-") and not spec.engine.launcher
    return by_position or flag_value(spec.args, spec.engine.model_flags) is not None


def names_own_model(spec: Spec) -> bool:
    """Whether the arguments make the engine load something other than `model_source`."""
    source = (spec.model_source or "").partition("@")[0]
    preset = bool(spec.engine.model_flags) and not has_own_command(spec)
    return preset and _names_model(spec) and not any(source in word or "$(" in word for word in spec.args)


def _preset_flags(spec: Spec, port: int, worker: bool) -> dict[tuple[str, ...], str | None]:
    engine, (model, revision) = spec.engine, model_of(spec)
    flags: dict[tuple[str, ...], str | None] = {}
    if model and not _names_model(spec):
        flags[engine.model_flags] = model
        if revision:
            flags[("--revision",)] = revision
        if is_s3(model):
            flags |= {(flag,): value for flag, value in (engine.s3_flags or {}).items()}
    flags |= {(flag,): value for flag, value in engine.flags.items()}
    flags[engine.port_flags] = str(port)
    splits_otherwise = flag_value(spec.args, engine.other_parallel_flags) is not None
    size = spec.gang.size if spec.gang and engine.gang_flags else 1
    if spec.accelerator == "nvidia" and not splits_otherwise:
        if (tensor := spec.gpu_count * (1 if engine.pipeline_flag else size)) > 1:
            flags[engine.parallel_flags] = str(tensor)
        if size > 1 and engine.pipeline_flag and flag_value(spec.args, engine.parallel_flags) is None:
            flags[(engine.pipeline_flag,)] = str(size)
    if size > 1:
        flags |= {(flag,): value.format(size=size) for flag, value in engine.gang_flags.items()}
        flags |= {(flag,): None for flag in engine.worker_flags if worker}
    limits = ((engine.ongoing_flags, spec.max_ongoing_requests), (engine.queued_flags, spec.max_queued_requests))
    flags |= {spellings: str(limit) for spellings, limit in limits if limit}
    if _takes_drain_flag(spec):
        flags[engine.drain_flags] = str(spec.graceful_shutdown_timeout_s)
    return flags


def _args_launch(spec: Spec) -> bool:
    """Images with no entrypoint are often started by their arguments, which may then be any program."""
    return bool(spec.engine.launcher and spec.args and not spec.args[0].startswith("-"))


def has_own_command(spec: Spec) -> bool:
    """Whether the preset passes no flag, since the program may not be its engine."""
    names_engine = any(re.search(spec.engine.image, word) for word in spec.args[:3] if " " not in word)
    return bool(spec.command) or (_args_launch(spec) and not names_engine)


def launch(spec: Spec, *, worker: bool = False) -> Launch:
    engine, written = spec.engine, [*spec.command, *spec.args]
    flagged = flag_value(written, engine.port_flags) or ""
    flagged_port = int(flagged) if re.fullmatch(r"[0-9]{1,5}", flagged) else None
    if has_own_command(spec):
        command, args, port = spec.command, spec.args, spec.port or flagged_port or engine.port
    else:
        port = flagged_port or spec.port or engine.port
        command, args = [] if _args_launch(spec) else list(engine.launcher), list(spec.args)
        for spellings, value in _preset_flags(spec, port, worker).items():
            if spellings and flag_value(spec.args, spellings) is None:
                args += [spellings[0]] if value is None else [spellings[0], value]
    drains = engine.drain_flag_since is None or flag_value([*command, *args], engine.drain_flags) is not None
    return Launch(command, args, port, drains)
