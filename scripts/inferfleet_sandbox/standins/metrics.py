"""vLLM's metrics: its names, types, labels and buckets."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

LATENCY = (0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680)
FIRST_TOKEN = (
    *(0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75),
    *(1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560),
)
BETWEEN_TOKENS = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80)
REASONS = ("stop", "length", "abort", "error", "repetition")


class Metrics:
    def __init__(self, model: str) -> None:
        self.registry = registry = CollectorRegistry()
        names, values = ("engine", "model_name"), ("0", model)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"vllm:{name}", meaning, names, registry=registry).labels(*values)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"vllm:{name}", meaning, names, registry=registry, buckets=buckets).labels(*values)

        self.running = gauge("num_requests_running", "Requests being generated.")
        self.waiting = gauge("num_requests_waiting", "Requests waiting for a slot.")
        self.cache = gauge("kv_cache_usage_perc", "Share of the KV cache in use; 1 is all of it.")
        self._latency = histogram("e2e_request_latency_seconds", "Time from arrival to the last token.", LATENCY)
        self.first_token = histogram("time_to_first_token_seconds", "Time to the first token.", FIRST_TOKEN)
        self._between_tokens = histogram("inter_token_latency_seconds", "Time between two tokens.", BETWEEN_TOKENS)
        self._generated = Counter("vllm:generation_tokens", "Tokens made.", names, registry=registry).labels(*values)
        finished = Counter("vllm:request_success", "Finished requests.", (*names, "finished_reason"), registry=registry)
        self._finished = {reason: finished.labels(*values, reason) for reason in REASONS}
        # As in vLLM, a series of this one appears only with its first request.
        self.http = Counter("http_requests", "HTTP requests.", ("handler", "method", "status"), registry=registry)

    def count_answer(self, seconds: float, tokens: int, pace: float, reason: str) -> None:
        self._latency.observe(seconds)
        self._generated.inc(tokens)
        for _ in range(tokens - 1):
            self._between_tokens.observe(pace)
        self._finished["length" if reason == "length" else "stop"].inc()
