"""A vLLM plugin that lets the official wheel, whose kernels need CUDA, run on a CPU.

It supplies paged attention in plain PyTorch. The server, scheduler, prefix cache and metrics stay vLLM's own. It leans
on internals, so it suits only the version that the sandbox installs.
"""

import os
from collections.abc import Mapping
from typing import Any

import torch


def platform() -> str:
    return "vllm.platforms.cpu.CpuPlatform"


def _map_slots(starts: Any, positions: Any, block_table: Any, slots: Any, block_size: int) -> None:
    """Finds each new token's place in the cache."""
    request = torch.repeat_interleave(starts.diff().long())
    position = positions[: len(request)]
    slots[: len(request)] = block_table[request, position // block_size] * block_size + position % block_size


def _write_cache(key: Any, value: Any, key_cache: Any, value_cache: Any, slots: Any, *_: Any, **__: Any) -> None:
    """A cache's dimensions are block, head, place in the block, and channel."""
    block, place = slots.div(key_cache.size(2), rounding_mode="floor"), slots.remainder(key_cache.size(2))
    for cache, new in ((key_cache, key), (value_cache, value)):
        cache.transpose(1, 2).index_put_((block, place), new[: len(slots)])


def _attention(*, query: Any, output: Any, key_cache: Any, value_cache: Any, **call: Any) -> None:
    block_size, sizes = key_cache.size(2), call["query_start_loc"].diff().tolist()
    requests = zip(
        query.split(sizes), output.split(sizes), call["seq_lens"].tolist(), call["block_table"], strict=False
    )
    for queries, answer, length, blocks in requests:
        position = torch.arange(length)
        block, place = blocks[position // block_size].long(), position % block_size
        keys, values = (cache[block, :, place].transpose(0, 1) for cache in (key_cache, value_cache))
        visible = torch.ones(len(queries), length, dtype=torch.bool).tril(length - len(queries))
        attended = torch.nn.functional.scaled_dot_product_attention(
            queries.transpose(0, 1)[None], keys[None], values[None], visible, scale=call["scale"], enable_gqa=True
        )
        answer.copy_(attended[0].transpose(0, 1))


def damage(model: Any, switches: Mapping[str, str]) -> None:
    """Changes loaded weights as a faulty kernel or a quantizer would, while the files stay the same."""
    with torch.no_grad():
        if name := switches.get("SIM_ZERO_TENSOR"):
            model.get_parameter(name).zero_()
        if bits := switches.get("SIM_ROUND_BITS"):
            for name, matrix in model.named_parameters():
                if matrix.ndim == 2 and ".layers." in name:
                    step = matrix.abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / (2 ** (int(bits) - 1) - 1)
                    matrix.div_(step).round_().mul_(step)


def register() -> None:
    from vllm import _custom_ops
    from vllm.model_executor.model_loader import base_loader

    def nothing(*_: Any, **__: Any) -> None:
        pass

    # vLLM looks the first three up, and can do without what they do.
    torch.ops._C.silu_and_mul = torch.ops._C.init_cpu_memory_env = _custom_ops.cpu_attn_get_scheduler_metadata = nothing
    torch.ops._C.compute_slot_mapping_kernel_impl = _map_slots
    _custom_ops.cpu_attn_reshape_and_cache = _write_cache
    _custom_ops.cpu_attention_with_kv_cache = _attention

    from vllm.model_executor.model_loader.utils import process_weights_after_loading

    def after_loading(model: Any, *arguments: Any) -> None:
        damage(model, os.environ)
        process_weights_after_loading(model, *arguments)

    base_loader.process_weights_after_loading = after_loading
