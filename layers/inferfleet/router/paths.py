"""Which of an engine's paths callers may reach, and which requests can be repeated."""

import re
from functools import lru_cache

from inferfleet.router.errors import RefusedError

_OPENAI = (
    r"v1/(chat/completions|completions|embeddings|rerank|score|classify|moderations|tokenize|detokenize"
    r"|messages(/count_tokens)?|audio/(transcriptions|translations|speech)|images/(generations|edits))"
)
_NATIVE = (
    r"generate|generate_stream|encode|embed|embed_all|embed_sparse|predict|similarity|classify|pooling|score|rerank"
    r"|tokenize|detokenize|invocations|v2/(rerank|embed)|inference/v1/generate"
    r"|v2/models/[^/]+(/versions/[^/]+)?/(infer|generate|generate_stream)"
)
# These compute an answer and keep nothing, so a second try cannot do anything twice.
_STATELESS = re.compile(rf"/({_OPENAI}|{_NATIVE})/?")

# Each release of these engines adds admin paths, so only the paths that are known to be harmless are open.
_LISTED_ENGINES = ("vllm", "sglang")
_OPEN = re.compile(
    rf"/({_OPENAI}|{_NATIVE}|v1/(models|responses|videos)(/.*)?|v1/realtime|v1/audio/(voices|speech/stream)"
    r"|health|ping|version|(get_)?model_info)/?"
)
# Any other image may hold any engine, so the admin paths of all the known ones are closed.
_CLOSED = re.compile(
    r"/(v1/)?(metrics|(un)?load_lora_adapter\w*|adapters|sleep|wake_up|is_sleeping|pause\w*|resume\w*|is_paused"
    r"|continue_generation|abort_requests?|reset_\w*cache|flush_cache|\w*hicache\w*|collective_rpc|\w*elastic_ep"
    r"|\w*update_weights?\w*|\w*weights?_(update|transfer|send|checker)\w*|\w*send_weights\w*|get_weights_by_name"
    r"|(start|stop)_profile|(get_)?server_info|(get_)?loads?|set_internal_state|configure_logging|slow_down|freeze_gc"
    r"|\w+_memory_occupation|\w+_expert_distribution_record|(open|close)_session|api/serve|-/routes"
    r"|v2/(repository|logging|trace|\w+sharedmemory)|v2/models/(.+/)?(stats|trace))(/.*)?"
)
_AMBIGUOUS = re.compile(r"//|/\.\.?(/|$)|[\\;%\x00-\x1f]")


def check_plain(path: str) -> None:
    """`path` has been decoded. An engine might read any of these as another path than the one that was checked."""
    if _AMBIGUOUS.search(path):
        raise RefusedError(400, "invalid_path", "The path has '..', '//', ';', a backslash or a doubly encoded part.")


@lru_cache(maxsize=1024)
def is_open(engine: str, path: str) -> bool:
    return bool(_OPEN.fullmatch(path)) if engine in _LISTED_ENGINES else not _CLOSED.fullmatch(path.lower())


def is_repeatable(method: str, path: str) -> bool:
    return method in ("GET", "HEAD", "OPTIONS") or (method == "POST" and bool(_STATELESS.fullmatch(path)))
