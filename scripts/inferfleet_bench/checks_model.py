"""Runs in the engine's environment: answers the checks' prompts with a model and with changed copies of it.

Up to the first token that differs, a copy sees the same text as the original. So one pass over the original's answer
gives all the probabilities that the comparison uses.
"""

import json
import sys
from typing import Any

import torch
from inferfleet_cpu import damage
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from inferfleet.checks import prompts
from inferfleet.checks.answers import TOP, Answer
from inferfleet.checks.measures import distance

CONTEXT = 1024
CHANGES: dict[str, dict[str, dict[str, Any]]] = {
    "sound": {
        "bfloat16": {"dtype": torch.bfloat16},
        "8-bit rounding": {"SIM_ROUND_BITS": "8"},
        "Both": {"dtype": torch.bfloat16, "SIM_ROUND_BITS": "8"},
    },
    "broken": {
        "`rope_theta` a tenth of the right one": {"rope": 0.1},
        "`rope_theta` ten times the right one": {"rope": 10},
        "An attention tensor zeroed": {"SIM_ZERO_TENSOR": "model.layers.10.self_attn.o_proj.weight"},
        "An MLP tensor zeroed": {"SIM_ZERO_TENSOR": "model.layers.20.mlp.down_proj.weight"},
        "4-bit rounding": {"SIM_ROUND_BITS": "4"},
        "No chat template": {"bare": True},
    },
}


def _load(name: str, change: dict[str, Any]) -> Any:
    config = AutoConfig.from_pretrained(name)
    config.rope_parameters["rope_theta"] *= change.get("rope", 1)
    model = AutoModelForCausalLM.from_pretrained(name, config=config, dtype=change.get("dtype", torch.float32))
    damage(model, change)
    return model


def _answer(model: Any, prompt: list[int], said: list[int]) -> Answer:
    logits = model(torch.tensor([prompt + said[:-1]]), logits_to_keep=len(said)).logits[0]
    values, tokens = (part.tolist() for part in logits.float().softmax(-1).topk(TOP))
    likeliest = [dict(zip(map(str, ids), row, strict=True)) for ids, row in zip(tokens, values, strict=True)]
    return Answer("", "", None, [], [str(ids[0]) for ids in tokens], likeliest)


def main(name: str) -> None:
    tokenizer, original = AutoTokenizer.from_pretrained(name), _load(name, {})
    texts = [one.text for one in (*prompts.PROMPTS, prompts.long_prompt(prompts.long_prompt_sizes(CONTEXT)[0]))]
    chats = [
        tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)["input_ids"]
        for text in texts
    ]
    said = [
        original.generate(torch.tensor([chat]), max_new_tokens=prompts.TOKENS, do_sample=False)[0, len(chat) :].tolist()
        for chat in chats
    ]
    stable = [_answer(original, chat, tokens) for chat, tokens in zip(chats, said, strict=True)]

    def distances(change: dict[str, Any]) -> list[float]:
        model, asked = _load(name, change), [tokenizer.encode(text) for text in texts] if change.get("bare") else chats
        return [
            distance(_answer(model, prompt, tokens), theirs)
            for prompt, tokens, theirs in zip(asked, said, stable, strict=True)
        ]

    json.dump(
        {kind: {what: distances(one) for what, one in changes.items()} for kind, changes in CHANGES.items()}, sys.stdout
    )


if __name__ == "__main__":
    with torch.no_grad():
        main(sys.argv[1])
