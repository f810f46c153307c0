"""What a release left in its tables and clusters, as files in a folder."""

import base64
import gzip
import json
import lzma
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from tests.e2e.harness import EU, US

FORMAT_1 = Path(__file__).with_name("format1")
REGIONS = [US, EU]
NAMESPACE = "gco-inference"
MANAGER = "inferfleet"
# The bucket has no versions, because their ids could not be made again in another sandbox.
BUCKET = "upgrade-models"
MODEL_FILES = {"tiny/config.json": b"{}", "tiny/model.safetensors": b"weights " * 128}
OVERRIDES = {"weights": {"hub_endpoint": "http://127.0.0.1:9", "allowed_buckets": [BUCKET]}}

# These are in the order of creation, so that a pod finds its ConfigMaps and a route finds its Services.
COLLECTIONS = {
    "ConfigMap": ("v1", "configmaps"),
    "Service": ("v1", "services"),
    "PodDisruptionBudget": ("policy/v1", "poddisruptionbudgets"),
    "Deployment": ("apps/v1", "deployments"),
    "LeaderWorkerSet": ("leaderworkerset.x-k8s.io/v1", "leaderworkersets"),
    "Job": ("batch/v1", "jobs"),
    "ReferenceGrant": ("gateway.networking.k8s.io/v1beta1", "referencegrants"),
    "HTTPRoute": ("gateway.networking.k8s.io/v1", "httproutes"),
    "Pod": ("v1", "pods"),
}
GZIP_ABOVE_BYTES = 300_000
LZMA_FILTERS = [{"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": 1 << 18}]


@dataclass
class Recording:
    about: dict
    """The release, the times at which recording began and ended, and the settings."""
    tables: dict
    """The rows of `endpoints` and `state`, in DynamoDB's wire format."""
    clusters: dict
    """By region, the objects and pods as the API server returned them."""
    answers: dict
    """By endpoint, what the release's CLI printed for `status`, `history` and `events`."""

    def write(self, folder):
        folder.mkdir(exist_ok=True)
        for name, content in asdict(self).items():
            text = json.dumps(content, separators=(",", ":")).encode() + b"\n"
            plain, packed = folder / f"{name}.json", folder / f"{name}.json.gz"
            plain.unlink(missing_ok=True)
            packed.unlink(missing_ok=True)
            if len(text) > GZIP_ABOVE_BYTES:
                packed.write_bytes(gzip.compress(text, mtime=0))
            else:
                plain.write_bytes(text)

    @classmethod
    def read(cls, folder):
        def part(name):
            plain, packed = folder / f"{name}.json", folder / f"{name}.json.gz"
            return json.loads(plain.read_bytes() if plain.exists() else gzip.decompress(packed.read_bytes()))

        return cls(*(part(field.name) for field in fields(cls)))


def body_of(row):
    """The JSON text of a state table's row."""
    return lzma.decompress(base64.b64decode(row["body"]["B"]), lzma.FORMAT_RAW, filters=LZMA_FILTERS).decode()


def with_body(row, text):
    packed = lzma.compress(text.encode(), lzma.FORMAT_RAW, filters=LZMA_FILTERS)
    return row | {"body": {"B": base64.b64encode(packed).decode()}}


def table_names(fleet):
    (state,) = set(fleet.aws("dynamodb").list_tables()["TableNames"]) - {fleet.table}
    return {"endpoints": fleet.table, "state": state}


def collection_path(kind):
    version, plural = COLLECTIONS[kind]
    return f"/{'apis' if '/' in version else 'api'}/{version}/namespaces/{NAMESPACE}/{plural}"


def is_ours(one):
    """The weight runtime's ConfigMap is shared by a namespace, and only its field manager shows whose it is."""
    metadata = one["metadata"]
    managers = [entry["manager"] for entry in metadata.get("managedFields", [])]
    return MANAGER in managers or metadata.get("labels", {}).get("app.kubernetes.io/managed-by") == MANAGER


def our_objects(fleet, region, kind):
    """A list leaves out the kind of its built-in items, so that is put back."""
    head = {"apiVersion": COLLECTIONS[kind][0], "kind": kind}
    return [head | one for one in fleet.clusters[region].request("GET", collection_path(kind))["items"] if is_ours(one)]


def upload_model(fleet):
    fleet.aws("s3").create_bucket(Bucket=BUCKET)
    for key, content in MODEL_FILES.items():
        fleet.aws("s3").put_object(Bucket=BUCKET, Key=key, Body=content)
