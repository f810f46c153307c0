"""The engine's command line: the preset's flags merged with the user's."""

import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePosixPath

from inferfleet.model.api.spec import Spec
from inferfleet.model.api.weights import is_s3
from inferfleet.model.engines import Release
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


def _release(spec: Spec) -> Release | None:
    """A tag on someone's own build numbers that build, and says nothing of the engine inside."""
    found = re.match(r"v?(\d+)\.(\d+)\.\d", Image.parse(spec.image).tag or "")
    return (int(found[1]), int(found[2])) if found and _is_official(spec) else None


def _is_official(spec: Spec) -> bool:
    return spec.engine.official is not None and spec.engine.official in Image.parse(spec.image).repository


def _takes_drain_flag(spec: Spec) -> bool:
    since = spec.engine.drain_flag_since
    return since is None or (_release(spec) or (0, 0)) >= since


def takes_queued_flag(spec: Spec) -> bool:
    since, release = spec.engine.queued_flag_since, _release(spec)
    return bool(spec.engine.queued_flags) and not (since and release and release < since)


def _program_of(words: list[str]) -> list[str]:
    """The first words, if they start vLLM and are no arguments of its."""
    if words[:2] == ["vllm", "serve"]:
        return words[:2]
    return words[:3] if len(words) > 2 and words[1] == "-m" and words[2].startswith("vllm.") else []


def model_by_position(words: list[str]) -> str | None:
    """The model that follows `vllm serve`, wherever that stands, or that comes first for an entrypoint to take."""
    starts = (index + 2 for index in range(len(words)) if words[index : index + 2] == ["vllm", "serve"])
    rest = words[next(starts, len(_program_of(words))) :]
    return rest[0] if rest and not rest[0].startswith("-") else None


def _names_model(spec: Spec) -> bool:
    by_position = not spec.engine.launcher and model_by_position(spec.args) is not None
    return by_position or flag_value(spec.args, spec.engine.model_flags) is not None


def names_own_model(spec: Spec) -> bool:
    """Whether the arguments make the engine load something other than `model_source`."""
    source = (spec.model_source or "").partition("@")[0]
    preset = bool(spec.engine.model_flags) and not has_own_command(spec)
    return preset and _names_model(spec) and not any(source in word or "$(" in word for word in spec.args)


def _count(spec: Spec, spellings: tuple[str, ...]) -> int | None:
    value = flag_value(spec.args, spellings) or ""
    return int(value) if re.fullmatch(r"[1-9][0-9]{0,6}", value) else None


def _parallel_flags(spec: Spec, size: int) -> dict[tuple[str, ...], str | None]:
    """`size` is the number of pods that the engine spans."""
    engine, devices = spec.engine, spec.gpu_count
    if flag_value(spec.args, engine.other_parallel_flags) is not None:
        return {}
    if spec.accelerator == "neuron":
        # vLLM counts cores. A Trainium2 device has four as it is usually set up, and the others have two.
        devices *= (4 if (spec.gpu_type or "").startswith("trn2") else 2) if engine.program else 0
    tensor = _count(spec, engine.parallel_flags) or devices * (1 if engine.pipeline_flag else size)
    flags: dict[tuple[str, ...], str | None] = {engine.parallel_flags: str(tensor)} if tensor > 1 else {}
    stages = devices * size // tensor if tensor else 0
    return flags | ({(engine.pipeline_flag,): str(stages)} if size > 1 and stages > 1 and engine.pipeline_flag else {})


def _preset_flags(spec: Spec, port: int, worker: bool) -> dict[tuple[str, ...], str | None]:
    engine, (model, revision) = spec.engine, model_of(spec)
    flags: dict[tuple[str, ...], str | None] = {}
    if model and not _names_model(spec):
        flags[engine.model_flags] = None if _wants_position(spec) else model
        if revision:
            flags[("--revision",)] = revision
        if is_s3(model):
            flags |= {(flag,): value for flag, value in (engine.s3_flags or {}).items()}
    flags |= {(flag,): value for flag, value in engine.flags.items()}
    flags[engine.port_flags] = str(port)
    size = spec.gang.size if spec.gang and engine.gang_flags else 1
    flags |= _parallel_flags(spec, size)
    if size > 1:
        flags |= {(flag,): value.format(size=size) for flag, value in engine.gang_flags.items()}
        flags |= {(flag,): None for flag in engine.worker_flags if worker}
    if spec.max_ongoing_requests:
        flags[engine.ongoing_flags] = str(spec.max_ongoing_requests)
    if spec.max_queued_requests and takes_queued_flag(spec):
        running = _count(spec, engine.ongoing_flags) or spec.max_ongoing_requests or engine.usually_ongoing
        flags[engine.queued_flags] = str(spec.max_queued_requests + (running if engine.usually_ongoing else 0))
    if _takes_drain_flag(spec):
        flags[engine.drain_flags] = str(spec.graceful_shutdown_timeout_s)
    return flags


def _program(spec: Spec) -> list[str]:
    """The words that have to start the arguments, or that the user has started them with."""
    engine = spec.engine
    needed = engine.runs_arguments and re.search(engine.runs_arguments, Image.parse(spec.image).repository)
    return (_program_of(spec.args) if engine.program else []) or (list(engine.program) if needed else [])


def _wants_position(spec: Spec) -> bool:
    """Someone's own build may start the server in a way that passes over a model given by position."""
    after, release = spec.engine.by_position_after, _release(spec)
    if after is None or _program(spec):
        return after is not None and tuple(_program(spec)) == spec.engine.program
    return _is_official(spec) and (release is None or release > after)


def _args_launch(spec: Spec) -> bool:
    """Images with no entrypoint are often started by their arguments, which may then be any program."""
    engine = spec.engine
    if _program(spec) and not _program_of(spec.args):
        # Here a first word that is no flag is a model, unless it looks like a program.
        return bool(spec.args) and re.fullmatch(r"(.*/)?(python[\d.]*|(ba)?sh|.*\.(sh|py))", spec.args[0]) is not None
    return bool(engine.launcher and spec.args and not spec.args[0].startswith("-"))


def has_own_command(spec: Spec) -> bool:
    """Whether the preset passes no flag, since the program may not be its engine."""
    names_engine = any(re.search(spec.engine.image, word) for word in spec.args[:3] if " " not in word)
    return bool(spec.command) or (_args_launch(spec) and not (names_engine and spec.engine.launcher))


def _named(spec: Spec, args: list[str], names: list[str]) -> list[str]:
    """With the flag that tells the engine what callers call the model. The user's own names stay, and stay first."""
    flags = spec.engine.name_flags
    own = [index for index, word in enumerate(args) if word.partition("=")[0].replace("_", "-") in flags]
    if not own:
        loaded = flag_value(args, spec.engine.model_flags) or model_by_position(args)
        every = dict.fromkeys([*names, *([loaded] if loaded and (len(names) == 1 or _names_model(spec)) else [])])
        return [*args, flags[0], *(every if spec.engine.several_names else names[:1])]
    if not spec.engine.several_names:
        return args
    flag, equals, value = args[own[-1]].partition("=")
    theirs = [value] if equals else list(takewhile(lambda word: not word.startswith("-"), args[own[-1] + 1 :]))
    after = own[-1] + 1 + (0 if equals else len(theirs))
    return [*args[: own[-1]], flag, *dict.fromkeys([*theirs, names[0]]), *args[after:]]


def launch(spec: Spec, names: list[str] | None = None, *, worker: bool = False) -> Launch:
    """`names` are what callers call the model: its stable name, and the source's if it is loaded from elsewhere."""
    engine, written = spec.engine, [*spec.command, *spec.args]
    flagged = flag_value(written, engine.port_flags) or ""
    flagged_port = int(flagged) if re.fullmatch(r"[0-9]{1,5}", flagged) else None
    if has_own_command(spec):
        command, args, port = spec.command, spec.args, spec.port or flagged_port or engine.port
    else:
        port, program = flagged_port or spec.port or engine.port, _program(spec)
        command, args = (
            [] if _args_launch(spec) else list(engine.launcher),
            spec.args[len(_program_of(spec.args) if program else []) :],
        )
        for spellings, value in _preset_flags(spec, port, worker).items():
            if spellings == engine.model_flags and value is None and (model := model_of(spec)[0]):
                args = [model, *args]
            elif spellings and flag_value(spec.args, spellings) is None:
                args = [*args, spellings[0], *([] if value is None else [value])]
        args = _named(spec, args, names) if names and engine.name_flags else args
        # The official image's entrypoint is the program already, and would get its name as the model.
        command, args = (program, args) if program and _is_official(spec) else (command, [*program, *args])
    drains = engine.drain_flag_since is None or flag_value([*command, *args], engine.drain_flags) is not None
    return Launch(command, args, port, drains)
