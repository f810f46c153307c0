import base64
import hashlib
import random
import zlib

import pytest

from inferfleet.adapters.aws.sources import Bounds, Sources
from inferfleet.decide.render.weight_files import worth_loading
from inferfleet.model.failure import FailureError
from inferfleet.weights.crc import CRC32C, CRC64NVME, Crc
from tests.unit.weights.pods import SMALL, code
from tests.unit.weights.servers import COMMIT, Answer, cut, flipped, s3_error

DATA = random.Random(3).randbytes(2050)
EVEN = [100] * 20 + [50]
UNEVEN = [100, 30, *[100] * 18, 120]


def refusal(pin, *arguments):
    with pytest.raises(FailureError) as refused:
        pin(*arguments)
    return refused.value.failure.code.removeprefix("WEIGHTS_")


def raw(algorithm, data):
    if algorithm == "crc32":
        return zlib.crc32(data).to_bytes(4)
    crcs = {"crc32c": CRC32C, "crc64nvme": CRC64NVME}
    hasher = Crc(*crcs[algorithm]) if algorithm in crcs else hashlib.new(algorithm)
    hasher.update(data)
    return hasher.digest()


def whole(algorithm):
    return {f"checksum_{algorithm}": base64.b64encode(raw(algorithm, DATA)).decode(), "checksum_type": "FULL_OBJECT"}


def composite(algorithm, parts):
    value = base64.b64encode(raw(algorithm, b"".join(raw(algorithm, part) for part in cut(DATA, parts)))).decode()
    return {"parts": parts, f"checksum_{algorithm}": f"{value}-{len(parts)}"}


@pytest.mark.parametrize(
    ("upload", "algorithm"),
    [
        ({}, "md5"),
        ({"parts": EVEN}, "md5"),
        ({"parts": UNEVEN}, "md5"),
        ({"parts": [len(DATA)]}, "md5"),
        (whole("sha256"), "sha256"),
        (whole("crc32") | {"parts": EVEN}, "crc32"),
        (whole("crc64nvme") | {"parts": EVEN}, "md5"),
        (whole("crc64nvme") | {"parts": EVEN, "kms": True}, "crc64nvme"),
        (composite("crc32", EVEN), "crc32"),
        (composite("sha1", UNEVEN), "sha1"),
        ({"parts": EVEN, "checksum_crc32": "AAAAAA=="}, "md5"),
        (composite("crc32c", EVEN) | {"kms": True}, "crc32c"),
    ],
)
def test_each_kind_of_s3_checksum_passes_right_bytes_and_stops_wrong_ones(s3, sources, pod, upload, algorithm):
    s3.put("m/weights", DATA, **upload)
    manifest = sources.pin("s3://models/m")
    assert manifest.files[0].checksum.algorithm == algorithm
    first, stored = pod(manifest), s3.objects["m/weights"][0]
    stored.data = flipped(DATA)
    assert code(first.resolve()) == "CHECKSUM_MISMATCH"
    stored.data = DATA
    assert first.resolve()["outcome"] == "source"
    assert first.loads() == {"weights": DATA}


def test_an_object_with_no_checksum_is_pinned_by_etag_and_hashed_for_later(s3, sources, pod, tool):
    s3.put("m/weights", DATA, kms=True)
    manifest = sources.pin("s3://models/m/")
    assert manifest.files[0].checksum is None
    (first := pod(manifest)).resolve()
    assert tool("verify")["outcome"] == "done"
    (first.view / "model/weights").write_bytes(flipped(DATA))
    assert code(tool("verify")) == "CORRUPT_ENTRY"


def test_equal_parts_are_sampled_not_all_asked_for(s3, sources):
    s3.put("m/weights", DATA, parts=EVEN)
    assert sources.pin("s3://models/m").files[0].checksum.parts == ((100, 20), (50, 1))
    assert sum("partNumber" in request.query for request in s3.requests) == 8


@pytest.mark.parametrize("versioned", [True, False])
def test_a_later_upload_never_reaches_a_pinned_revision(s3, sources, pod, versioned):
    s3.versioned = versioned
    s3.put("m/weights", DATA, kms=True)
    first = pod(sources.pin("s3://models/m"))
    s3.put("m/weights", flipped(DATA), kms=True)
    report = first.resolve()
    assert first.loads() == {"weights": DATA} if versioned else code(report) == "SOURCE_CHANGED"
    assert sources.pin("s3://models/m").identity != first.identity


def test_a_prefix_is_a_directory_and_a_key_is_a_file(s3, sources):
    for key in "m/", "m/a", "m/b", "m/c/d", "m/e f+g", "m2/x", "m/.git/HEAD":
        s3.put(key, b"x")
    assert [file.name for file in sources.pin("s3://models/m").files] == ["a", "b", "c/d", "e f+g"]
    single = sources.pin("s3://models/m/c/d")
    assert (single.source, [file.name for file in single.files]) == ("s3://models/m/c", ["d"])


def test_a_bucket_in_another_region_is_followed(s3, sources, pod):
    def elsewhere(request, answer):
        if "/eu-west-1/" not in request.headers["authorization"]:
            return Answer(301, s3_error(301, "PermanentRedirect").body, {"x-amz-bucket-region": "eu-west-1"})
        return None

    s3.put("m/weights", DATA)
    s3.meddle = elsewhere
    assert pod(sources.pin("s3://models/m")).resolve()["outcome"] == "source"


def test_what_s3_cannot_give_has_a_code(s3, sources):
    for number in range(40):
        s3.put(f"m/{number}", b"xx")
    s3.put("cold/weights", b"x", storage_class="GLACIER")
    s3.put("odd/../weights", b"x")
    assert refusal(sources.pin, "s3://models/m", Bounds(max_files=1)) == "TOO_LARGE"
    assert len(s3.requests) == 4
    assert refusal(sources.pin, "s3://models/m", Bounds(max_files=39)) == "TOO_LARGE"
    assert refusal(sources.pin, "s3://models/m", Bounds(max_bytes=79)) == "TOO_LARGE"
    assert refusal(sources.pin, "s3://models/m", Bounds(seconds=0)) == "TIMEOUT"
    assert refusal(sources.pin, "s3://models/none") == "NOT_FOUND"
    assert refusal(sources.pin, "s3://models/cold") == "ACCESS_DENIED"
    assert refusal(sources.pin, "s3://models/odd") == "CORRUPT_MANIFEST"
    s3.meddle = lambda request, answer: s3.put("cold/weights", str(len(s3.requests)).encode())
    assert refusal(sources.pin, "s3://models/cold") == "UNAVAILABLE"
    s3.meddle = lambda request, answer: s3_error(403, "AccessDenied")
    assert refusal(sources.pin, "s3://models/m") == "ACCESS_DENIED"


def test_a_model_is_pinned_to_its_commit_over_several_pages(hub, sources):
    hub.models["org/model"] = SMALL | {"pytorch_model.bin": b"x", ".gitattributes": b"x"}
    manifest = sources.pin("org/model@refs/pr/1")
    assert manifest.commit == COMMIT
    assert {file.name: file.checksum.algorithm for file in manifest.files} == {
        "config.json": "git-sha1",
        "model.safetensors": "sha256",
        "sub/empty": "git-sha1",
    }
    assert sources.pin("org/model") == manifest
    assert [file.name for file in sources.pin("org/model", only=["*.bin"]).files] == ["pytorch_model.bin"]


def test_what_the_hub_cannot_give_has_a_code(hub, sources):
    hub.models["org/model"] = SMALL
    assert refusal(sources.pin, "org/other") == "NOT_FOUND"
    assert refusal(sources.pin, "org/model@v9") == "NOT_FOUND"
    assert refusal(sources.pin, "../model") == "INVALID_OPTIONS"
    assert refusal(sources.pin, "org/model", Bounds(max_files=2)) == "TOO_LARGE"
    hub.token = "hf_secret"
    assert refusal(sources.pin, "org/model") == "GATED"
    assert Sources(None, hub.url, hub.token).pin("org/model").commit == COMMIT
    hub.meddle = lambda request, answer: Answer(200, b"<html>")
    assert refusal(sources.pin, "org/model") == "UNAVAILABLE"
    hub.meddle, before = lambda request, answer: Answer(429, headers={"Retry-After": "300"}), len(hub.requests)
    assert refusal(sources.pin, "org/model") == "UNAVAILABLE"
    assert len(hub.requests) == before + 1


@pytest.mark.parametrize(
    ("kept", "skipped"),
    [
        (
            "model-1-of-2.safetensors model.safetensors.index.json mm_projector.bin 2_Dense/pytorch_model.bin",
            "pytorch_model-1-of-2.bin pytorch_model.bin.index.json tf_model.h5 flax_model.msgpack onnx/model.onnx "
            "original/consolidated.00.pth model.onnx",
        ),
        ("pytorch_model.bin adapter_model.safetensors", "adapter_model.bin"),
        ("llm/1/model.safetensors ranker/1/model.onnx", "llm/1/model.onnx"),
    ],
)
def test_only_duplicates_of_safetensors_are_skipped(kept, skipped):
    assert worth_loading(f"{kept} {skipped}".split()) == kept.split()
