import hashlib
import json
import os

import pytest

from inferfleet.model import kinds
from inferfleet_sandbox.remote import NAMESPACE, until
from tests.e2e.harness import ALL, AP, EU, US, V2, sandbox

BUCKET = "sandbox-models"
QUICK = {"steps": [{"weight": 50, "hold_seconds": 0}], "bake_seconds": 0}


def upload(fleet, prefix):
    """New weights, as their hashes by name."""
    files = {"config.json": b"{}", "model.safetensors": os.urandom(300_000)}
    for name, body in files.items():
        fleet.aws("s3").put_object(Bucket=BUCKET, Key=f"{prefix}/{name}", Body=body)
    return {name: hashlib.sha256(body).hexdigest() for name, body in files.items()}


def from_s3(fleet, regions=(US,), **spec):
    endpoint = fleet.endpoint(regions, **spec)
    endpoint.item["spec"]["model_source"] = f"s3://{BUCKET}/{endpoint.name}"
    return endpoint, upload(fleet, endpoint.name)


def seen_by(endpoint, pod, path, region=US):
    proxy = f"{kinds.POD.path(NAMESPACE)}/{pod['metadata']['name']}:8000/proxy"
    found = endpoint.fleet.clusters[region].request("GET", f"{proxy}/sim/files?path={path}")
    return {name: about["sha256"] for name, about in found.items()}


def loaded(endpoint, region=US):
    """What each pod finds where its engine was told to look."""

    def model(pod):
        args = pod["spec"]["containers"][0]["args"]
        return args[args.index("--model") + 1]

    return [seen_by(endpoint, pod, model(pod), region) for pod in endpoint.pods(region)]


def reports(endpoint, region=US):
    statuses = (one for pod in endpoint.pods(region) for one in pod["status"]["initContainerStatuses"])
    return [json.loads(one["state"]["terminated"]["message"]) for one in statuses if one["name"] == "weights"]


def identity(endpoint):
    return endpoint.stored()["region_status"][US]["weights"].partition(";")[0]


@pytest.mark.slow
def test_every_pod_loads_the_pinned_bytes_until_a_refresh_and_a_rollback_restores_them(fleet):
    endpoint, first = from_s3(fleet, replicas=3)
    assert "verified" in endpoint.write(rollout=QUICK).reaches("HEALTHY")["region_status"][US]["weights"]
    assert sorted(report["outcome"] for report in reports(endpoint)) == ["cache", "cache", "source"]
    mounts = endpoint.pods()[0]["spec"]["containers"][0]["volumeMounts"]
    assert next(mount for mount in mounts if mount["mountPath"] == "/weights/shared")["readOnly"]
    pods = endpoint.pod_ids()
    fleet.cli("weights", "refresh", endpoint.name, "--wait")
    assert endpoint.pod_ids() == pods
    endpoint.item["spec"]["weights"] = endpoint.stored()["spec"]["weights"]

    second = upload(fleet, endpoint.name)
    endpoint.write({"replicas": 1, "image": V2}, target_regions=[US, EU]).reaches("HEALTHY")
    assert loaded(endpoint, US) == loaded(endpoint, EU) == [first]
    fleet.cli("weights", "refresh", endpoint.name, "--wait")
    assert loaded(endpoint, US) == loaded(endpoint, EU) == [second]
    fleet.cli("rollback", endpoint.name, "--wait")
    assert loaded(endpoint, EU) == [first]


def test_the_next_waves_cache_is_filled_with_no_gpu(fleet):
    endpoint, _ = from_s3(fleet, [US, AP])
    endpoint.write().reaches("HEALTHY")
    upload(fleet, endpoint.name)
    endpoint.write({"weights": {"refresh": "2"}}, rollout=QUICK | {"bake_seconds": 600})
    endpoint.until(lambda _, regions: "next revision's are cached" in regions[AP]["weights"])
    (job,) = endpoint.objects(kinds.JOB, AP)
    assert "gpu" not in str(job["spec"]["template"]["spec"]["containers"][0]["resources"])
    endpoint.write(rollout=QUICK).reaches("HEALTHY")
    assert [report["outcome"] for report in reports(endpoint, AP)] == ["cache"]
    assert endpoint.objects(kinds.JOB, AP) == []


@pytest.mark.alone
def test_a_mirror_is_pushed_used_listed_verified_and_pruned(fleet):
    endpoint, files = from_s3(fleet)
    source = endpoint.item["spec"]["model_source"]
    pushed = fleet.cli_json("weights", "push", source)
    assert sorted(row["region"] for row in pushed) == sorted(ALL)
    assert "from the mirror" in endpoint.write().reaches("HEALTHY")["region_status"][US]["weights"]
    assert (loaded(endpoint), identity(endpoint)) == ([files], pushed[0]["identity"])
    assert fleet.cli_json("weights", "push", endpoint.name, "--cluster", US)[0]["state"] == "there already"

    def ours(*command, **options):
        rows = fleet.cli_json("weights", *command, "--cluster", US, **options)
        return {row["store"]: row for row in rows if row.get("identity") == pushed[0]["identity"]}

    assert len(ours("list")[f"cache in {NAMESPACE}"]["holders"]) == 1
    assert ours("prune", "--idle-hours", 0) == {}
    (stored,) = (fleet.directory / "run" / "volumes" / US).rglob(f"{identity(endpoint)}/entry/files/model.safetensors")
    before = stored.stat()
    stored.chmod(0o644)
    stored.write_bytes(bytes([stored.read_bytes()[0] ^ 1]) + stored.read_bytes()[1:])
    os.utime(stored, ns=(before.st_atime_ns, before.st_mtime_ns))
    verified = ours("verify", code=1)
    # The namespaces' claims are one folder here, so either's Job may be the one to find the entry, and remove it.
    assert (verified.pop("mirror")["failure"], any(row["failure"] for row in verified.values())) == (None, True)
    endpoint.write({"replicas": 2}).has_ready(2)
    assert loaded(endpoint) == [files, files]
    endpoint.write(desired_state="deleted").is_gone()
    assert {store.split()[0] for store in ours("prune", "--idle-hours", 0)} == {"mirror", "cache"}


def test_a_source_that_is_not_there_fails_clearly_and_starts_once_it_is(fleet):
    endpoint = fleet.endpoint()
    failure = endpoint.write({"model_source": f"s3://{BUCKET}/{endpoint.name}/"}).reaches("DEPLOY_FAILED")["status"][
        "failure"
    ]
    assert (failure["code"], endpoint.pods()) == ("WEIGHTS_NOT_FOUND", [])
    upload(fleet, endpoint.name)
    endpoint.reaches("HEALTHY")


def test_a_source_that_cannot_be_read_is_left_to_the_engine_only_where_the_mode_allows(fleet):
    sources = ("s3://not-allowed/model", "org/model")
    lenient = [fleet.endpoint(model_source=source).write() for source in sources]
    strict = [fleet.endpoint(model_source=source, weights={"mode": "required"}).write() for source in sources]
    fleet.serving()
    for endpoint, source in zip(lenient, sources, strict=True):
        item = endpoint.reaches("HEALTHY")
        assert "left to the engine" in item["status"]["message"]
        assert "left to the engine" in item["region_status"][US]["weights"]
        assert source in endpoint.pods()[0]["spec"]["containers"][0]["args"]
    codes = [endpoint.reaches("DEPLOY_FAILED")["status"]["failure"]["code"] for endpoint in strict]
    assert codes == ["INVALID_CONFIG", "WEIGHTS_UNAVAILABLE"]


def test_a_permanent_failure_in_a_pod_fails_the_rollout_at_once(fleet):
    endpoint, first = from_s3(fleet)
    endpoint.write().reaches("HEALTHY")
    upload(fleet, other := f"{endpoint.name}-2")
    spec = {"model_source": f"s3://{BUCKET}/{other}", "max_constructor_retry_count": 100}
    endpoint.write(spec, desired_state="stopped").reaches("STOPPED")
    for version in fleet.aws("s3").list_object_versions(Bucket=BUCKET, Prefix=other)["Versions"]:
        fleet.aws("s3").delete_object(Bucket=BUCKET, Key=version["Key"], VersionId=version["VersionId"])
    failure = endpoint.write(desired_state="running").reaches_phase("rolled_back")["status"]["failure"]
    assert (failure["stage"], failure["retryable"]) == ("remote", False)
    until(lambda: endpoint.stored()["region_status"][US]["state"] == "running")
    assert loaded(endpoint) == [first]


@pytest.mark.slow
def test_a_real_model_from_hugging_face(tmp_path):
    with sandbox(tmp_path, [US], overrides={"weights": {}}) as fleet:
        endpoint = fleet.endpoint(model_source="distilbert/distilgpt2", replicas=2, weights={"mode": "required"})
        endpoint.write().reaches("HEALTHY", 300)
        assert sorted(report["outcome"] for report in reports(endpoint)) == ["cache", "source"]
        pod = endpoint.pods()[0]
        args, env = (pod["spec"]["containers"][0][key] for key in ("args", "env"))
        (hub,) = {one["value"] for one in env if one["name"] in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE")}
        snapshot = f"{hub}/models--distilbert--distilgpt2/snapshots/{args[args.index('--revision') + 1]}"
        assert {"model.safetensors", "config.json", "tokenizer.json"} <= seen_by(endpoint, pod, snapshot).keys()
