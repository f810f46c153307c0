"""Serving engines, as data."""

import re
from dataclasses import dataclass, field
from typing import Literal

Framework = Literal["vllm", "sglang", "triton", "tgi", "tei", "ray-serve", "generic"]


@dataclass(frozen=True)
class Series:
    """The sum of a metric's samples, over those whose labels match `where`. An absent label is the empty string."""

    name: str
    where: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Duration:
    """A running total of time, and the count of the requests in it."""

    total: str
    count: str
    seconds_per_unit: float = 1.0


def _histogram(name: str, seconds_per_unit: float = 1.0) -> Duration:
    return Duration(f"{name}_sum", f"{name}_count", seconds_per_unit)


@dataclass(frozen=True)
class Metrics:
    """Where an engine counts its work. Finished requests are `succeeded` plus `failed`."""

    prefix: str
    """This tells the engine's metrics from another's."""
    succeeded: tuple[Series, ...]
    """The first of these that the release has is taken."""
    failed: tuple[Series, ...]
    """One failure may show in several of these, so the one that grew most is taken."""
    running: str | None
    waiting: str
    latency: Duration
    first_token: Duration | None = None
    per_token: tuple[Duration, ...] = ()
    """The time between two tokens of an answer is the first of these that the release has."""
    refused: Series | None = None
    """Requests that were turned down as the caller's fault."""
    accepted: Series | None = None
    """Requests for text that got a 200. Those that are not among `finished` broke off, as a failed stream does."""
    finished: Series | None = None
    kv_cache: tuple[str, ...] = ()
    """The share of the cache in use, from 0 to 1, is the first of these that the release has."""
    port: int | None = None
    """The port of /metrics, if that is not the serving port."""
    starts_empty: bool = False
    """It exports nothing until its first request."""


# Probes, scrapes and model listings are GETs; inference never is.
_NOT_A_READ = r"(?!(GET|HEAD|OPTIONS)$).*"
_GENERATING = r"/generate|/invocations|/v1/(chat/completions|completions|messages|responses)"
_VLLM_FINISHED = Series("vllm:request_success_total", {"finished_reason": r"(?!(abort|error)$).*"})
Release = tuple[int, int]


@dataclass(frozen=True)
class Engine:
    image: str
    """A pattern that is searched for in the image's repository."""
    port: int = 8000
    health_path: str = "/health"
    launcher: tuple[str, ...] = ()
    """The command, for an image whose entrypoint does not start the server."""
    program: tuple[str, ...] = ()
    """What the official image's entrypoint runs."""
    runs_arguments: str | None = None
    """A pattern for images whose entrypoint runs the arguments as a command, which so have to start with `program`."""
    by_position_after: Release | None = None
    """Later releases take the model as their first argument, and may no longer know the flag."""
    flags: dict[str, str | None] = field(default_factory=dict)
    """These are always passed. None marks a flag that takes no value."""
    port_flags: tuple[str, ...] = ()
    """The flag that we pass, then its other spellings. The other `_flags` follow the same rule."""
    model_flags: tuple[str, ...] = ()
    parallel_flags: tuple[str, ...] = ()
    other_parallel_flags: tuple[str, ...] = ()
    """With one of these the user splits the GPUs, and we pass no tensor-parallel size."""
    ongoing_flags: tuple[str, ...] = ()
    queued_flags: tuple[str, ...] = ()
    queued_flag_since: Release | None = None
    usually_ongoing: int = 0
    """If its limit on the queue counts running requests too: how many of those to allow for when nothing says."""
    gang_flags: dict[str, str] = field(default_factory=dict)
    """Every pod of a gang gets these, with `{size}` replaced by the gang's size."""
    worker_flags: tuple[str, ...] = ()
    pipeline_flag: str | None = None
    """A gang's pods are this flag's stages; without one, tensor parallelism spans them."""
    s3_flags: dict[str, str] | None = None
    """The flags for loading from S3, or None if the engine cannot."""
    loads_hub: bool = True
    name_flags: tuple[str, ...] = ()
    """These set what clients call the model, which would otherwise be its local path."""
    several_names: bool = False
    """It answers only to the names that it is given, and takes several. The others answer to any."""
    name_env: str = "INFERFLEET_MODEL_NAME"
    """This holds the name wherever no flag does."""
    key_variables: tuple[str, ...] = ("API_KEY",)
    """Where it reads its API key, unless it is given `--api-key`."""
    weight_files: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    port_env: str | None = None
    official: str | None = None
    """The repository whose tags are the engine's own releases."""
    drain_flags: tuple[str, ...] = ()
    drain_flag_since: Release | None = None
    """Older releases refuse the flag and cut requests short on SIGTERM, so a hook waits for `busy` to reach 0."""
    busy: tuple[str, ...] = ()
    needs_ampere: bool = False
    metrics: Metrics | None = None


# This is above an AWS load balancer's longest idle timeout, since it answers 502 if the engine closes first.
_KEEP_ALIVE = "4100"
ENGINES: dict[Framework, Engine] = {
    "triton": Engine(
        image=r"triton",
        health_path="/v2/health/ready",
        launcher=("tritonserver",),
        port_flags=("--http-port",),
        model_flags=("--model-repository", "--model-store"),
        s3_flags={},
        loads_hub=False,
        weight_files=("*",),
        drain_flags=("--exit-timeout-secs",),
        metrics=Metrics(
            prefix="nv_inference_",
            succeeded=(Series("nv_inference_request_success"),),
            failed=(Series("nv_inference_request_failure", {"reason": r"(?!CANCELED$).*"}),),
            # Triton counts a request only until a backend starts on it.
            running=None,
            waiting="nv_inference_pending_request_count",
            latency=Duration("nv_inference_request_duration_us", "nv_inference_request_success", 1e-6),
            first_token=_histogram("nv_inference_first_response_histogram_ms", 1e-3),
            port=8002,
        ),
    ),
    "sglang": Engine(
        image=r"sglang",
        env={"SGLANG_TIMEOUT_KEEP_ALIVE": _KEEP_ALIVE},
        port=30000,
        launcher=("python3", "-m", "sglang.launch_server"),
        flags={"--host": "0.0.0.0", "--enable-metrics": None},
        port_flags=("--port",),
        model_flags=("--model-path", "--model"),
        parallel_flags=("--tp-size", "--tensor-parallel-size", "--tp"),
        other_parallel_flags=("--pp-size", "--pipeline-parallel-size", "--dp-size", "--data-parallel-size", "--dp"),
        s3_flags={},
        name_flags=("--served-model-name",),
        ongoing_flags=("--max-running-requests",),
        queued_flags=("--max-queued-requests",),
        gang_flags={
            "--nnodes": "{size}",
            "--node-rank": "$(LWS_WORKER_INDEX)",
            "--dist-init-addr": "$(LWS_LEADER_ADDRESS):20000",
        },
        needs_ampere=True,
        metrics=Metrics(
            prefix="sglang:",
            succeeded=(
                Series("sglang:http_responses_total", {"status_code": "2..", "method": _NOT_A_READ}),
                Series("sglang:num_requests_total"),
            ),
            failed=(Series("sglang:http_responses_total", {"status_code": "5..", "method": _NOT_A_READ}),),
            running="sglang:num_running_reqs",
            waiting="sglang:num_queue_reqs",
            kv_cache=("sglang:token_usage",),
            latency=_histogram("sglang:e2e_request_latency_seconds"),
            first_token=_histogram("sglang:time_to_first_token_seconds"),
            per_token=(_histogram("sglang:inter_token_latency_seconds"),),
            refused=Series("sglang:http_responses_total", {"status_code": "4..", "method": _NOT_A_READ}),
            accepted=Series(
                "sglang:http_responses_total", {"status_code": "2..", "method": "POST", "endpoint": _GENERATING}
            ),
            finished=Series("sglang:num_requests_total"),
        ),
    ),
    "vllm": Engine(
        image=r"vllm",
        env={"VLLM_HTTP_TIMEOUT_KEEP_ALIVE": _KEEP_ALIVE},
        port_flags=("--port",),
        model_flags=("--model",),
        parallel_flags=("--tensor-parallel-size", "-tp"),
        other_parallel_flags=("--pipeline-parallel-size", "-pp", "--data-parallel-size", "-dp"),
        s3_flags={"--load-format": "runai_streamer"},
        name_flags=("--served-model-name",),
        several_names=True,
        key_variables=("VLLM_API_KEY",),
        program=("vllm", "serve"),
        runs_arguments=r"vllm-neuron",
        by_position_after=(0, 26),
        ongoing_flags=("--max-num-seqs",),
        queued_flags=("--max-num-queued-reqs",),
        queued_flag_since=(0, 29),
        usually_ongoing=256,
        gang_flags={
            "--nnodes": "{size}",
            "--node-rank": "$(LWS_WORKER_INDEX)",
            "--master-addr": "$(LWS_LEADER_ADDRESS)",
        },
        worker_flags=("--headless",),
        pipeline_flag="--pipeline-parallel-size",
        official="vllm/vllm-openai",
        drain_flags=("--shutdown-timeout",),
        drain_flag_since=(0, 18),
        busy=("vllm:num_requests_running", "vllm:num_requests_waiting"),
        metrics=Metrics(
            prefix="vllm:",
            succeeded=(_VLLM_FINISHED,),
            failed=(
                Series("vllm:request_success_total", {"finished_reason": "error"}),
                Series(
                    "http_requests_total",
                    {"status": "5..", "method": _NOT_A_READ, "handler": r"(?!/(health|ping|metrics)$).*"},
                ),
            ),
            running="vllm:num_requests_running",
            waiting="vllm:num_requests_waiting",
            kv_cache=("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
            latency=_histogram("vllm:e2e_request_latency_seconds"),
            first_token=_histogram("vllm:time_to_first_token_seconds"),
            # The mean by request is not used, since it counts an answer of one token as taking no time.
            per_token=(
                _histogram("vllm:inter_token_latency_seconds"),
                _histogram("vllm:time_per_output_token_seconds"),
            ),
            refused=Series("http_requests_total", {"status": "4..", "method": _NOT_A_READ}),
            accepted=Series("http_requests_total", {"status": "2..", "method": "POST", "handler": _GENERATING}),
            finished=_VLLM_FINISHED,
        ),
    ),
    "tgi": Engine(
        image=r"text-generation-inference|(^|[-/])tgi($|[-/])",
        port=80,
        port_flags=("--port", "-p"),
        model_flags=("--model-id",),
        parallel_flags=("--num-shard",),
        ongoing_flags=("--max-concurrent-requests",),
        official="huggingface/text-generation-inference",
        drain_flags=("--graceful-termination-timeout", "-g"),
        drain_flag_since=(3, 3),
        busy=("tgi_batch_current_size", "tgi_queue_size"),
        metrics=Metrics(
            prefix="tgi_",
            succeeded=(Series("tgi_request_success"),),
            failed=(Series("tgi_request_failure", {"err": r"(?!(validation|dropped)$).*"}),),
            running="tgi_batch_current_size",
            waiting="tgi_queue_size",
            latency=_histogram("tgi_request_duration"),
            per_token=(_histogram("tgi_request_mean_time_per_token_duration"),),
            refused=Series("tgi_request_failure", {"err": "validation"}),
            starts_empty=True,
        ),
    ),
    "tei": Engine(
        image=r"text-embeddings-inference|(^|[-/])tei($|[-/])",
        port=80,
        # Releases that lack the flag for the name pass over the variable.
        name_env="SERVED_MODEL_NAME",
        port_flags=("--port", "-p"),
        model_flags=("--model-id",),
        ongoing_flags=("--max-concurrent-requests",),
        metrics=Metrics(
            prefix="te_",
            succeeded=(Series("te_request_success"),),
            failed=(Series("te_request_failure", {"err": "inference|overloaded|missing_values"}),),
            running=None,
            waiting="te_queue_size",
            latency=_histogram("te_request_duration"),
            refused=Series("te_request_failure", {"err": "validation|tokenization|batch_size|model_type"}),
            starts_empty=True,
        ),
    ),
    "ray-serve": Engine(
        image=r"rayproject/|anyscale/ray|ray-serve|ray-llm",
        health_path="/-/healthz",
        env={"RAY_SERVE_DEFAULT_HTTP_HOST": "0.0.0.0", "RAY_SERVE_HTTP_KEEP_ALIVE_TIMEOUT_S": _KEEP_ALIVE},
    ),
    "generic": Engine(image=r"", port_env="PORT"),
}


def metrics_port(framework: Framework, serving_port: int) -> int:
    metrics = ENGINES[framework].metrics
    return (metrics and metrics.port) or serving_port


def framework_of(repository: str) -> Framework:
    return next(name for name, engine in ENGINES.items() if re.search(engine.image, repository))


def hides_failures(framework: Framework, image: str) -> bool:
    """Triton counts a request as a success once it has handed it to its vLLM backend."""
    return framework == "triton" and "vllm" in image
