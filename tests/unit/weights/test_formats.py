import ast
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from inferfleet.model.failure import POLICY, Action, Code, Failure, failure
from inferfleet.weights import shipping
from inferfleet.weights.checksums import Checksum, Digest
from inferfleet.weights.crc import BLOCK, CRC32C, CRC64NVME, Crc
from inferfleet.weights.errors import WeightsCode, WeightsError
from inferfleet.weights.manifest import File, Manifest
from tests.unit.weights.pods import SMALL

DOCUMENT = {
    "format": 1,
    "source": "s3://models/m",
    "commit": None,
    "files": [
        {"name": "a/b", "size": 7, "checksum": "crc32:0123abcd", "parts": [[3, 2], [1, 1]], "etag": '"e"'},
        {"name": "c", "size": 0, "etag": '"f"', "version": "v"},
    ],
}


def with_file(**fields):
    return DOCUMENT | {"files": [DOCUMENT["files"][0], DOCUMENT["files"][1] | fields]}


def test_an_identity_never_changes_between_releases_or_with_order():
    manifest = Manifest.loads(json.dumps(DOCUMENT | {"files": DOCUMENT["files"][::-1]}))
    assert manifest.to_json() == DOCUMENT
    assert manifest.identity == "76f76f83fafacdaca2926fedf1294cad"
    assert Manifest.from_json(with_file(version="w")).identity != manifest.identity


@pytest.mark.parametrize(
    "document",
    [
        *(with_file(name=name) for name in ["../x", "/x", "a/../../x", "", "x/", "./x", "x\0", "x\\y", "x" * 256]),
        *(with_file(name=name) for name in ["a", "a/b", "a/b/c", 5]),
        *(with_file(size=size) for size in [-1, 1.5, True, "1"]),
        with_file(checksum="md5:xyz"),
        with_file(checksum="md5:" + "0" * 32, parts=[[1, 1]]),
        with_file(etag=None),
        DOCUMENT | {"files": []},
        DOCUMENT | {"source": "../up", "commit": "a" * 40},
        DOCUMENT | {"source": "org/model", "commit": "../main"},
        [],
    ],
)
def test_an_unsafe_or_malformed_manifest_is_refused(document):
    with pytest.raises(WeightsError) as refused:
        Manifest.loads(json.dumps(document))
    assert refused.value.code is WeightsCode.CORRUPT_MANIFEST


@pytest.mark.parametrize("document", [{"format": 2}, with_file(checksum="blake9:00000000")])
def test_a_later_format_is_told_from_damage(document):
    with pytest.raises(WeightsError) as refused:
        Manifest.from_json(document)
    assert refused.value.code is WeightsCode.INCOMPATIBLE_MANIFEST


@pytest.mark.parametrize(
    ("algorithm", "data", "value"),
    [
        ("crc32c", b"123456789", "e3069283"),
        ("crc64nvme", b"123456789", "ae8b14860a799888"),
        ("crc64nvme", bytes(4096), "6482d367eb22b64e"),
        ("git-sha1", b"", "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"),
    ],
)
def test_published_check_values(algorithm, data, value):
    digest = Digest(Checksum(algorithm, ""), len(data))
    digest.update(data)
    assert digest.result().value == value


@pytest.mark.parametrize("kind", [CRC32C, CRC64NVME])
@pytest.mark.parametrize("size", [0, BLOCK - 1, 65 * BLOCK, 140 * BLOCK + 17])
def test_the_blockwise_crc_equals_the_bytewise_one(kind, size):
    (width, polynomial), chance = kind, random.Random(size)
    data, table = chance.randbytes(size), []
    for value in range(256):
        for _ in range(8):
            value = value >> 1 ^ polynomial * (value & 1)
        table.append(value)
    expected = ones = 2**width - 1
    for byte in data:
        expected = table[(expected ^ byte) & 255] ^ expected >> 8
    crc = Crc(*kind)
    while data:
        crc.update(data[: (cut := chance.randrange(3 * BLOCK))])
        data = data[cut:]
    assert int.from_bytes(crc.digest()) == expected ^ ones


@pytest.mark.parametrize("code", WeightsCode)
def test_the_product_knows_every_code_and_the_manual_lists_it(code):
    reported = Failure(**WeightsError(code, "why").to_json())
    assert reported == failure(Code(code), "why")
    assert (POLICY[reported.code].action is Action.ROLL_BACK) == (not reported.retryable)
    assert f"`{code.name}`" in (Path(__file__).parents[3] / "docs/weights.md").read_text()


def test_the_shipped_files_import_only_what_the_image_has():
    imported = set()
    for node in (node for text in shipping.files().values() for node in ast.walk(ast.parse(text))):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.level != 1:
            imported.add(node.module)
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"botocore", "urllib3"}


def test_the_shipped_files_run_from_a_config_map_and_start_warm_on_a_bare_python(publish, pod, tmp_path):
    mount = tmp_path / "any.name-at-all"
    (mount / "..2027").mkdir(parents=True)
    (mount / "..data").symlink_to("..2027")
    for name, text in shipping.files().items():
        (mount / "..data" / name).write_text(text)
        (mount / name).symlink_to(f"..data/{name}")
    first = pod(publish())
    words = [*shipping.command(str(mount))[1:], *first.arguments("resolve"), "--report", first.report]
    for flags, outcome in ([], "source"), (["-S"], "cache"):
        done = subprocess.run([sys.executable, *flags, *words], capture_output=True, check=True)
        assert json.loads(done.stdout)["outcome"] == outcome
    assert first.loads() == SMALL


def test_a_file_needs_something_that_pins_it():
    with pytest.raises(WeightsError, match="neither a checksum nor an ETag"):
        File("weights", 1)
