"""What a container would run, read from its spec, and the SIM_ values that steer it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Self

from inferfleet.model.base import Json
from inferfleet.model.engines import ENGINES, framework_of
from inferfleet_sandbox.standins.references import expand

ANNOTATION = "sandbox.inferfleet.io/"
LONGEST_CONTEXT = 1 << 18
PROBES = ("startupProbe", "readinessProbe", "livenessProbe")


def number(text: str | None, default: float = 0) -> float:
    try:
        value = float(text or "")
    except ValueError:
        return default
    return value if math.isfinite(value) and value >= 0 else default


@dataclass(frozen=True)
class Knobs:
    values: Mapping[str, str]

    @classmethod
    def annotated(cls, env: dict[str, str], pod: Json) -> Self:
        annotations = pod["metadata"].get("annotations", {})
        return cls(env | {k.removeprefix(ANNOTATION): v for k, v in annotations.items() if k.startswith(ANNOTATION)})

    def number(self, name: str, default: float = 0) -> float:
        return number(self.values.get(name), default)

    def on(self, name: str) -> bool:
        return self.values.get(name, "").strip().lower() not in ("", "0", "false", "no")

    @property
    def crash(self) -> tuple[int, str] | None:
        """The exit code and its reason."""
        if not self.on("SIM_CRASH"):
            return None
        if self.values["SIM_CRASH"].strip().lower() == "oom":
            return 137, "OOMKilled"
        return min(255, max(1, int(self.number("SIM_CRASH")))), "Error"


def port_number(container: Json, port: int | str) -> int | None:
    if isinstance(port, int):
        return port
    return next((each["containerPort"] for each in container.get("ports", []) if each.get("name") == port), None)


class Program:
    def __init__(self, container: Json, env: Mapping[str, str]) -> None:
        self._container, self._env = container, env
        self.image: str = container.get("image", "")
        self.framework = framework_of(re.sub(r"(:[^/@]*)?(@.*)?$", "", self.image, count=1))
        self._engine = ENGINES[self.framework]
        self.argv = [expand(word, env) for word in (*container.get("command", []), *container.get("args", []))]
        # Split again, since the flags may be inside one `sh -c` string.
        self._words = re.split(r"[\s=]+", " ".join(self.argv))
        self.ports = self._ports()
        self.health_paths = {"/health", self._engine.health_path}
        if self.framework in ("generic", "ray-serve"):
            self.health_paths |= {_path(container[p]["httpGet"]) for p in PROBES if "httpGet" in container.get(p, {})}

    def flag(self, *spellings: str) -> str | None:
        pairs = zip(self._words, self._words[1:], strict=False)
        return next((value for name, value in reversed(list(pairs)) if name in spellings), None)

    @cached_property
    def model(self) -> str:
        """What it was told to load."""
        words = self._words[self._words.index("serve") + 1 :] if "serve" in self._words else self._words
        by_position = words[0] if self.framework == "vllm" and words and not words[0].startswith("-") else None
        return self.flag(*self._engine.model_flags) or by_position or "model"

    @cached_property
    def names(self) -> list[str]:
        """What callers may call the model."""
        flag = "--served-model-name"
        after = self._words[len(self._words) - self._words[::-1].index(flag) :] if flag in self._words else []
        told = self._env.get("INFERFLEET_MODEL_NAME") if self.framework != "vllm" else None
        return list(takewhile(lambda word: not word.startswith("-"), after)) or [told or self.model]

    def answers_to(self, name: str) -> bool:
        """Only vLLM forgets the model's own name once it is given another."""
        return name in self.names or (name == self.model and self.framework != "vllm")

    @cached_property
    def context(self) -> int:
        return int(number(self.flag("--max-model-len", "--context-length"), LONGEST_CONTEXT))

    @cached_property
    def api_key(self) -> str | None:
        return self.flag("--api-key") or self._env.get("VLLM_API_KEY" if self.framework == "vllm" else "API_KEY")

    def _ports(self) -> set[int]:
        """A known engine listens where it is told to, whatever the pod declares."""
        engine, told = self._engine, self.flag(*self._engine.port_flags)
        if told and told.isdecimal() and 0 < int(told) < 65536:
            ports = {int(told)}
        elif engine.port_flags and not told and self._container.get("command", []) in ([], list(engine.launcher)):
            ports = {engine.port}
        else:
            ports = {port["containerPort"] for port in self._container.get("ports", [])} or {engine.port}
        return ports | ({engine.metrics.port} if engine.metrics and engine.metrics.port else set())

    @property
    def drain_seconds(self) -> float:
        """How long requests may go on after SIGTERM."""
        return number(self.flag("--shutdown-timeout")) if self.framework == "vllm" else math.inf

    def probe_failure(self, name: str, address: str) -> str | None:
        """Why this probe fails even once the server is up."""
        probe = self._container.get(name, {})
        target = probe.get("httpGet") or probe.get("tcpSocket") or probe.get("grpc")
        if not target:
            return None
        if (port := port_number(self._container, target["port"])) not in self.ports:
            return f"dial tcp {address}:{port or target['port']}: connect: connection refused"
        if "httpGet" in probe and _path(target) not in self.health_paths:
            return "HTTP probe failed with statuscode: 404"
        return None

    def patience(self, name: str) -> float:
        """How long this probe may fail before the container is killed."""
        if not (probe := self._container.get(name)):
            return math.inf
        return float(probe.get("initialDelaySeconds", 0) + probe["periodSeconds"] * probe["failureThreshold"])


def _path(request: Json) -> str:
    return "/" + str(request.get("path", "")).partition("?")[0].removeprefix("/")
