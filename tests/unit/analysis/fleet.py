"""Two revisions' pods in one cluster, examined as the survey does it."""

import random
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from inferfleet.adapters.kubernetes.kube import ApiError
from inferfleet.decide.cluster.analysis import Arm, Evidence
from inferfleet.flows.cluster.canary import CanaryAnalyzer
from inferfleet.model.api.analysis import Analysis
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.state.analysis import AnalysisRun, Verdict

START = 1_800_000_000.0
REGION = "eu-west-1"


def settings(**fields: Any) -> Settings:
    base = {"installation": "test", "account": "123456789012", "home_region": "us-east-1"}
    return Settings.model_validate(base | {"clusters": {REGION: {"name": "gpu"}}} | fields)


@dataclass
class Pod:
    name: str
    ready_since: float = START
    error_rate: float = 0.0
    latency: float = 1.0
    first_token: float = 0.1
    ready: bool = True
    restarts: int = 0
    in_flight: int = 0
    answer: int | str | None = None
    """An HTTP status or a text, in place of its metrics."""
    metadata: Json = field(default_factory=dict)
    status: Json = field(default_factory=dict)
    succeeded: int = 0
    failed: int = 0
    seconds: float = 0.0
    first_token_seconds: float = 0.0
    image: str = "vllm/vllm-openai"
    refusal_rate: float = 0.0
    break_rate: float = 0.0
    length: int = 0
    """The tokens of each answer, over which `latency` is spread. With 0 they are not timed."""
    refused: int = 0
    broken: int = 0
    tokens: int = 0

    def serve(self, requests: int, errors: int = 0, slowness: float = 1.0) -> None:
        self.failed += errors
        self.succeeded += requests - errors
        self.seconds += (requests - errors) * self.latency * slowness
        self.tokens += (requests - errors) * self.length
        self.first_token_seconds += (requests - errors) * self.first_token * slowness

    def restart(self) -> None:
        self.restarts += 1
        self.succeeded = self.failed = self.refused = self.broken = self.tokens = 0
        self.seconds = self.first_token_seconds = 0.0

    def metrics(self) -> str:
        if isinstance(self.answer, int):
            raise ApiError(self.answer, f"read /metrics of pod {self.name}", "no luck")
        if self.answer is not None:
            return self.answer
        accepted = self.succeeded + self.broken
        return (
            f"vllm:num_requests_running {self.in_flight}\n"
            f'vllm:request_success_total{{finished_reason="stop"}} {self.succeeded}\n'
            f'vllm:request_success_total{{finished_reason="error"}} {self.failed}\n'
            f'http_requests_total{{handler="/v1/completions",method="POST",status="5xx"}} {self.failed}\n'
            f'http_requests_total{{handler="/v1/completions",method="POST",status="4xx"}} {self.refused}\n'
            f'http_requests_total{{handler="/v1/completions",method="POST",status="2xx"}} {accepted}\n'
            f"vllm:inter_token_latency_seconds_sum {self.seconds if self.length else 0}\n"
            f"vllm:inter_token_latency_seconds_count {self.tokens}\n"
            f"vllm:e2e_request_latency_seconds_sum {self.seconds}\n"
            f"vllm:e2e_request_latency_seconds_count {self.succeeded}\n"
            f"vllm:time_to_first_token_seconds_sum {self.first_token_seconds}\n"
            f"vllm:time_to_first_token_seconds_count {self.succeeded}\n"
        )

    def manifest(self) -> Json:
        since = datetime.fromtimestamp(self.ready_since, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        labels = {"app.kubernetes.io/instance": "chat"}
        return {
            "metadata": {"name": self.name, "uid": f"uid-{self.name}", "labels": labels} | self.metadata,
            "spec": {"containers": [{"image": self.image}]},
            "status": {
                "phase": "Running",
                "conditions": [{"type": "Ready", "status": str(self.ready), "lastTransitionTime": since}],
                "containerStatuses": [{"name": "model", "ready": self.ready, "restartCount": self.restarts}],
            }
            | self.status,
        }


class Fleet:
    def __init__(self, analysis: Json | None = None, *, seed: int = 0, installed: Json | None = None, **run: Any):
        self.canary = [Pod("new-0")]
        self.stable = [Pod("old-0", START - 86_400, succeeded=50_000, seconds=50_000, first_token_seconds=5000)]
        self.frameworks = {"new": "vllm", "old": "vllm"}
        self.analysis_run = AnalysisRun(
            id="rollout-1",
            canary="new",
            stable="old",
            weight=10,
            stage=0,
            hold_seconds=60,
            regions=3,
            analysis=Analysis.model_validate(analysis or {}),
        ).model_copy(update=run)
        self.now = START
        self.stored: str | None = None
        self.scraped: list[tuple[str, int]] = []
        self._random = random.Random(seed)
        self._settings = settings(**installed or {})
        self._analyzer = CanaryAnalyzer(self._settings, REGION, self._scrape)

    def _scrape(self, namespace: str, name: str, port: int) -> str:
        self.scraped.append((name, port))
        return next(pod for pod in self.canary + self.stable if pod.name == name).metrics()

    def change(self, **run: Any) -> None:
        self.analysis_run = self.analysis_run.model_copy(update=run)

    def look(self, after: float = 0) -> Verdict:
        self.now += after
        arms = {
            revision: Arm(self.frameworks[revision], "gco-inference", 8000, [pod.manifest() for pod in pods])
            for revision, pods in (("new", self.canary), ("old", self.stable))
        }
        previous = Evidence.model_validate_json(self.stored) if self.stored else None
        evidence = self._analyzer.analyze(self.analysis_run, arms, previous, self.now)
        self.stored = evidence.model_dump_json()
        return evidence.verdict

    def traffic(self, requests: int, share: float | None = None) -> None:
        share = self.analysis_run.weight / 100 if share is None else share
        for _ in range(requests):
            pod = self._random.choice(self.canary if self._random.random() < share else self.stable)
            if pod.refusal_rate and self._random.random() < pod.refusal_rate:
                pod.refused += 1
            elif pod.break_rate and self._random.random() < pod.break_rate:
                pod.broken += 1
            else:
                pod.serve(1, self._random.random() < pod.error_rate, self._random.uniform(0.7, 1.3))

    def run(self, seconds: float, rate: float = 20, share: float | None = None) -> list[Verdict]:
        """The verdict of each look. The very first look is taken before any traffic."""
        step = self._settings.timings.scrape_seconds
        verdicts = [] if self.stored else [self.look()]
        for _ in range(round(seconds / step)):
            self.traffic(round(rate * step), share)
            verdicts.append(self.look(step))
        return verdicts


def outcomes(verdicts: list[Verdict]) -> set[str]:
    return {verdict.outcome for verdict in verdicts}
