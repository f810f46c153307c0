"""Real vLLM on a CPU, for a sandbox started with `--engine vllm`."""

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VERSION = "0.26.0"
