import json
import os

import pytest

from inferfleet.adapters.aws.sources import Sources


@pytest.mark.slow
def test_distilgpt2_is_fetched_verified_and_repaired(pod, tool, monkeypatch):
    monkeypatch.delenv("HF_ENDPOINT")
    manifest = Sources(None).pin("distilbert/distilgpt2")
    assert {file.checksum.algorithm for file in manifest.files} == {"sha256", "git-sha1"}
    assert "pytorch_model.bin" not in [file.name for file in manifest.files]
    first = pod(manifest)
    assert first.resolve("--mode", "required")["outcome"] == "source"
    assert first.resolve()["outcome"] == "cache"
    snapshot = first.view / "hub/models--distilbert--distilgpt2/snapshots" / manifest.commit
    assert json.loads((snapshot / "config.json").read_text())["model_type"] == "gpt2"
    os.truncate(snapshot / "model.safetensors", 1000)
    assert first.resolve("--mode", "required")["outcome"] == "source"
    assert tool("verify")["entries"][0]["failure"] is None
