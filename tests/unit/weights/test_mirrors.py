"""Against moto, which is also a second opinion on S3's checksums."""

import io
from dataclasses import replace
from datetime import timedelta

import boto3
import pytest
from boto3.s3.transfer import TransferConfig
from moto import mock_aws

from inferfleet.adapters.aws.mirrors import MirrorBucket
from inferfleet.adapters.aws.sources import Sources, s3_client
from inferfleet.model.failure import Code, FailureError
from tests.unit.weights.pods import LARGE, SMALL, setbacks
from tests.unit.weights.servers import flipped

URL = "s3://mirror/weights"
WEIGHTS = "model.safetensors"


@pytest.fixture
def client(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    with mock_aws():
        client = s3_client(boto3.Session())
        client.create_bucket(Bucket="mirror")
        yield client


@pytest.fixture
def mirror(client):
    return MirrorBucket(client, URL)


@pytest.fixture
def push(client, mirror, hub):
    return lambda manifest, *progress: mirror.push(manifest, Sources(client, hub.url).origin(manifest), *progress)


def test_a_pushed_model_starts_without_its_source(mirror, push, publish, pod):
    manifest, done = publish(LARGE), []
    assert manifest.identity not in mirror.identities()
    assert push(manifest, done.append) == sum(done) == manifest.size
    assert manifest.identity in mirror.identities()
    assert push(manifest) == 0
    first = pod(manifest)
    assert first.resolve("--mirror", URL, "--no-source")["outcome"] == "mirror"
    assert first.loads() == LARGE


@pytest.mark.parametrize("files", [SMALL, LARGE], ids=["one part", "several"])
def test_wrong_bytes_never_reach_the_mirror_and_a_second_push_continues(client, hub, mirror, push, publish, files):
    manifest = publish(files)
    hub.models["org/model"][WEIGHTS] = flipped(files[WEIGHTS])
    with pytest.raises(FailureError) as refused:
        push(manifest)
    assert refused.value.failure.code is Code.WEIGHTS_CHECKSUM_MISMATCH
    assert [copy.source for copy in mirror.copies()] == [None]
    assert "Uploads" not in client.list_multipart_uploads(Bucket="mirror")
    hub.models["org/model"] = files
    assert push(manifest) == len(files[WEIGHTS])


def test_verify_withdraws_a_corrupt_copy_and_a_push_repairs_it(client, mirror, push, publish):
    push(manifest := publish())
    assert mirror.verify(manifest.identity) == []
    key = f"weights/v1/{manifest.identity}/files/{WEIGHTS}"
    client.put_object(Bucket="mirror", Key=key, Body=flipped(SMALL[WEIGHTS]))
    assert mirror.verify(manifest.identity) == [WEIGHTS]
    assert manifest.identity not in mirror.identities()
    assert push(manifest) == len(SMALL[WEIGHTS])
    assert mirror.verify(manifest.identity) == []


def test_the_mirror_has_a_checksum_even_where_the_source_has_none(client, push, pod):
    client.put_object(Bucket="mirror", Key="source/weights", Body=b"right")
    manifest = Sources(client).pin("s3://mirror/source")
    push(manifest := replace(manifest, files=(replace(manifest.files[0], checksum=None),)))
    client.put_object(Bucket="mirror", Key=f"weights/v1/{manifest.identity}/files/weights", Body=b"wrong")
    first = pod(manifest)
    assert setbacks(first.resolve("--mirror", URL)) == ["CHECKSUM_MISMATCH"]
    assert first.loads() == {"weights": b"right"}


def test_prune_spares_what_is_kept_what_is_recent_and_what_is_not_ours(client, mirror, push, publish):
    push(kept := publish())
    push(publish(name="org/old"))
    client.put_object(Bucket="mirror", Key="weights/v1/notes/readme", Body=b"x")
    assert mirror.prune({kept.identity}) == []
    assert [copy.source for copy in mirror.prune({kept.identity}, timedelta(0))] == ["org/old"]
    assert [(copy.identity, copy.size) for copy in mirror.copies()] == [(kept.identity, kept.size)]
    assert client.list_objects_v2(Bucket="mirror")["KeyCount"] == len(SMALL) + 2


@pytest.mark.parametrize("extra", [{}, {"ChecksumAlgorithm": "SHA256"}])
def test_what_boto3_uploads_in_parts_is_verified(client, pod, extra):
    client.put_bucket_versioning(Bucket="mirror", VersioningConfiguration={"Status": "Enabled"})
    data = LARGE[WEIGHTS][: 11 << 20]
    client.upload_fileobj(
        io.BytesIO(data), "mirror", "source/weights", extra, Config=TransferConfig(5 << 20, 2, 5 << 20)
    )
    manifest = Sources(client).pin("s3://mirror/source")
    assert manifest.files[0].checksum.parts == ((5 << 20, 2), (1 << 20, 1))
    client.put_object(Bucket="mirror", Key="source/weights", Body=b"later")
    first = pod(manifest)
    assert first.resolve()["failure"] is None
    assert first.loads() == {"weights": data}
