import json
import sys

import pytest

from inferfleet.client import InferfleetError
from inferfleet.client.kubeconfig import context_for
from tests.unit.installation import AP, EU, US

PLUGIN = "import json, os; print(json.dumps({'status': {'token': os.environ['WHO']}}))"
EXEC = {"exec": {"command": sys.executable, "args": ["-c", PLUGIN], "env": [{"name": "WHO", "value": "me"}]}}


@pytest.fixture
def files(tmp_path):
    contexts = {
        f"arn:aws:eks:{US}:111122223333:cluster/a": (f"https://a.gr7.{US}.eks.amazonaws.com", EXEC),
        "europe": (f"https://b.gr7.{EU}.eks.amazonaws.com", {"token": "fixed"}),
        "europe-old": (f"https://c.gr7.{EU}.eks.amazonaws.com", {"client-certificate": "me.crt"}),
        "tunnel": ("https://127.0.0.1:1", {"token": "t", "as": "someone"}),
    }
    config = {
        "current-context": "europe",
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}} for name in contexts],
        "clusters": [
            {"name": name, "cluster": {"server": server, "certificate-authority": "ca.pem"}}
            for name, (server, _) in contexts.items()
        ],
        "users": [{"name": name, "user": user} for name, (_, user) in contexts.items()],
    }
    (tmp_path / "ca.pem").write_text("the CA")
    (tmp_path / "config").write_text(json.dumps(config))
    return [tmp_path / "config"]


def test_each_region_gets_its_own_context_and_token(files):
    assert context_for(files, US).access() == (f"https://a.gr7.{US}.eks.amazonaws.com", "the CA", "me")
    assert context_for(files, EU).access().token == "fixed"


@pytest.mark.parametrize(
    ("region", "names", "says"),
    [
        (AP, [], "cannot tell which context"),
        (AP, ["europe"], "cannot tell which context"),
        (EU, ["asia"], "there is no context asia"),
        (EU, ["europe-old"], "client certificates are not supported"),
        (AP, ["tunnel"], "as is not supported"),
    ],
)
def test_nothing_is_guessed_or_ignored(files, region, names, says):
    with pytest.raises(InferfleetError, match=says):
        context_for(files, region, names).access()


def test_of_two_contexts_in_a_region_the_one_of_the_cluster_is_taken(tmp_path):
    names = ["arn:aws:eks:us-east-1:111122223333:cluster/models", "me@models-green.us-east-1.eksctl.io"]
    contexts = [{"name": name, "context": {"cluster": name}} for name in names]
    (file := tmp_path / "config").write_text(json.dumps({"contexts": contexts, "current-context": names[0]}))
    assert [context_for([file], "us-east-1", (), cluster).name for cluster in ("models", "models-green")] == names
