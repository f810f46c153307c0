"""How a container's command becomes a vLLM process in a network namespace of its own.

The namespace is needed because PyTorch listens on every address, whatever it is told.
"""

from itertools import dropwhile
from pathlib import Path

from inferfleet_sandbox import namespace
from inferfleet_sandbox.engine import MODEL

POD_FILES = Path(__file__).with_name("pod")
# What a CPU needs. The pod's own flags come later, and so win.
FLAGS = [
    *("--dtype", "float32", "--max-model-len", "1024", "--max-num-batched-tokens", "256", "--enforce-eager"),
    *("--kv-cache-memory-bytes", str(256 << 20), "--gpu-memory-utilization", "0.1"),
    *("--distributed-executor-backend", "uni", "-cc.custom_ops+=none"),
]
_LAUNCHING = {"vllm", "serve", "python", "python3", "-m", "vllm.entrypoints.openai.api_server"}


def environment(prefix: Path, socket: Path) -> dict[str, str]:
    """What the image would set. The pod's own variables are laid over these."""
    return {
        "PYTHONPATH": str(POD_FILES),
        "HF_HUB_CACHE": str(prefix / "hub"),
        "HF_HUB_OFFLINE": "1",
        # A socket's path holds about 100 bytes, which the pod's own temporary folder exceeds.
        "VLLM_RPC_BASE_PATH": str(socket.parent),
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "TORCHDYNAMO_DISABLE": "1",
    }


def command(prefix: Path, words: list[str], socket: Path, port: int) -> list[str]:
    """`words` are the container's command and arguments. A pod that names no model gets the sandbox's."""
    words = list(dropwhile(_LAUNCHING.__contains__, words))
    by_position = words[:1] if words and not words[0].startswith("-") else []
    by_flag = any(word.partition("=")[0] == "--model" for word in words)
    arguments = [*(by_position or ([] if by_flag else [MODEL])), *FLAGS, *words[len(by_position) :]]
    script = '"$0/python" -I -S "$1" "$2" "$3" & shift 3; exec "$0/vllm" serve "$@"'
    relay = [str(POD_FILES / "relay.py"), str(socket), str(port)]
    return namespace.command(["sh", "-c", script, str(prefix / "bin"), *relay, *arguments])
