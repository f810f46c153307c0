"""The requests and answers of OpenAI's API, in the shapes that vLLM takes and gives."""

import json
import time
import uuid
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from inferfleet.model.base import Json, problems
from inferfleet_sandbox.standins import language
from inferfleet_sandbox.standins.program import Knobs, Program

CHAT, COMPLETIONS, EMBEDDINGS, MODELS = "/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/models"
TRANSCRIPTIONS, REALTIME = "/v1/audio/transcriptions", "/v1/realtime"
USUAL_TOKENS = 16


class RefusedError(Exception):
    def __init__(self, message: str, status: int = 400, kind: str = "BadRequestError") -> None:
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": status}}


class _Function(BaseModel):
    name: str
    parameters: Json = {}


class _Tool(BaseModel):
    function: _Function


class _Message(BaseModel):
    role: str
    content: str | list[Json] | None = None


class Asked(BaseModel):
    model: str | None = None
    prompt: str | list[Any] = ""
    messages: list[_Message] = []
    input: str | list[str] = ""
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stream: bool | None = False
    stream_options: Json | None = None
    logprobs: int | None = None
    top_logprobs: int | None = None
    response_format: Json | None = None
    tools: list[_Tool] | None = None
    tool_choice: str | _Tool | None = None


def listing(program: Program) -> Json:
    card = {"object": "model", "created": int(time.time()), "owned_by": "vllm", "max_model_len": program.context}
    return {"object": "list", "data": [{"id": name, "root": program.model} | card for name in program.names]}


class Exchange:
    """One request, and the answer to it. Raises RefusedError for a request that vLLM would refuse."""

    def __init__(self, path: str, body: bytes, program: Program, knobs: Knobs) -> None:
        try:
            self.asked = asked = Asked.model_validate_json(body or "{}")
        except ValidationError as invalid:
            raise RefusedError("; ".join(problems(invalid))) from None
        if asked.model and not program.answers_to(asked.model):
            raise RefusedError(f"The model `{asked.model}` does not exist.", 404, "NotFoundError")
        self._path, self._garbage, self._drift = path, knobs.on("SIM_GARBAGE"), knobs.number("SIM_DRIFT")
        if path == CHAT and not asked.messages:
            raise RefusedError("messages: is required")
        calls = bool(asked.tools) and asked.tool_choice != "none" and path == CHAT
        if calls and program.flag("--tool-call-parser") is None:
            raise RefusedError("tool_choice requires --enable-auto-tool-choice and --tool-call-parser to be set")
        self._tool = asked.tools[0].function if calls and asked.tools and not self._garbage else None
        texts = {CHAT: " ".join(str(one.content or "") for one in asked.messages), EMBEDDINGS: str(asked.input)}
        self.prompt = prompt = texts.get(path, str(asked.prompt))
        self.cached_tokens = 0
        self._prompt_tokens = len(prompt.split())
        most = 0 if path == EMBEDDINGS else asked.max_completion_tokens or asked.max_tokens or USUAL_TOKENS
        if self._prompt_tokens + most > program.context:
            raise RefusedError(f"This model's maximum context length is {program.context} tokens.")
        self.tokens, self.finish_reason = language.tokens(prompt, most, garbage=self._garbage), "length"
        wanted = asked.response_format or {}
        if self._tool:
            self.tokens, self.finish_reason = [json.dumps(language.instance_of(self._tool.parameters))], "tool_calls"
        elif str(wanted.get("type")).startswith("json") and not self._garbage:
            schema = wanted.get("json_schema", {}).get("schema", {})
            self.tokens, self.finish_reason = [json.dumps(language.instance_of(schema))], "stop"
        self._head = {
            "id": f"{'chatcmpl' if path == CHAT else 'cmpl'}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": program.names[0],
        }

    @property
    def _usage(self) -> Json:
        prompt, answer = self._prompt_tokens, len(self.tokens)
        usage: Json = {"prompt_tokens": prompt, "completion_tokens": answer, "total_tokens": prompt + answer}
        details = {"prompt_tokens_details": {"cached_tokens": self.cached_tokens}} if self.cached_tokens else {}
        return {"usage": usage | details}

    def whole(self) -> Json:
        if self._path != EMBEDDINGS:
            return self._part(self.tokens, last=True) | self._usage
        texts = [self.asked.input] if isinstance(self.asked.input, str) else self.asked.input
        vectors = (language.embedding(text, self._drift, garbage=self._garbage) for text in texts)
        data = [{"index": index, "object": "embedding", "embedding": one} for index, one in enumerate(vectors)]
        return self._head | {"object": "list", "data": data} | self._usage

    def event(self, index: int) -> Json:
        return self._part(self.tokens[index : index + 1], last=index == len(self.tokens) - 1)

    def closing_events(self) -> list[Json]:
        counted = (self.asked.stream_options or {}).get("include_usage")
        return [self.event(0) | {"choices": []} | self._usage] if counted else []

    def _part(self, tokens: list[str], *, last: bool) -> Json:
        asked, text = self.asked, "".join(tokens)
        count = asked.logprobs and (asked.top_logprobs or 1 if self._path == CHAT else asked.logprobs)
        tops = [language.logprobs(token, count, self._drift) for token in tokens] if count else []
        choice = {"index": 0, "finish_reason": self.finish_reason if last else None}
        if self._path != CHAT:
            chosen = [top[token] for token, top in zip(tokens, tops, strict=False)]
            scored = {"tokens": tokens, "token_logprobs": chosen, "top_logprobs": tops} if tops else None
            return self._head | {"object": "text_completion", "choices": [choice | {"text": text, "logprobs": scored}]}
        ranked = [[{"token": token, "logprob": value} for token, value in top.items()] for top in tops]
        scored = {"content": [top[0] | {"top_logprobs": top} for top in ranked]} if tops else None
        message: Json = {"role": "assistant", "content": None if self._tool else text}
        if self._tool:
            function = {"name": self._tool.name, "arguments": text}
            message["tool_calls"] = [{"id": "call-1", "index": 0, "type": "function", "function": function}]
        kind, field = ("chat.completion.chunk", "delta") if asked.stream else ("chat.completion", "message")
        return self._head | {"object": kind, "choices": [choice | {field: message, "logprobs": scored}]}
