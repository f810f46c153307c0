"""What `examples/cluster` gives a bare cluster is valid, and is what `doctor` asks for."""

from pathlib import Path

import jsonschema
import pytest
import yaml

from inferfleet.decide.cluster.doctor import claims, gateways, pools
from inferfleet.model.api.settings import Gateway
from tests.sandbox.rig import OFFICIAL_CRDS

FOLDER = Path(__file__).parents[2] / "examples/cluster"


def documents(*paths):
    return [one for path in paths for one in yaml.load_all(path.read_text(), yaml.CSafeLoader) if one]


def closed(schema):
    """The API server drops an unknown field in silence, so here it is an error."""
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    return strict | {key: value if key in ("default", "anyOf") else closed(value) for key, value in schema.items()}


@pytest.mark.skipif(not OFFICIAL_CRDS, reason="needs the official schemas")
def test_they_are_valid_against_each_official_schema_that_is_there():
    examples, checked = documents(*FOLDER.glob("*.yaml")), set()
    for definition in documents(*Path(OFFICIAL_CRDS).glob("*.yaml")):
        spec = definition["spec"]
        for one in (one for one in examples if one["kind"] == spec["names"]["kind"]):
            (version,) = (v for v in spec["versions"] if one["apiVersion"] == f"{spec['group']}/{v['name']}")
            jsonschema.validate(one["spec"], closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"]))
            checked.add(one["kind"])
    assert "Gateway" in checked


def test_doctor_passes_the_gateway_and_the_claim():
    status = {"phase": "Bound", "conditions": [{"type": "Programmed", "status": "True"}]}
    by_kind = {one["kind"].lower(): one | {"status": status} for one in documents(*FOLDER.glob("*.yaml"))}
    resources = [{"name": name} for name in ("httproutes", "referencegrants", "targetgroupconfigurations")]

    def read(path):
        *_, plural, name = path.split("/")
        if plural == "namespaces":
            return {"metadata": {"labels": {"kubernetes.io/metadata.name": name}}}
        found = [one for kind, one in by_kind.items() if plural in (f"{kind}s", f"{kind}es")]
        return (
            next((one for one in found if one["metadata"]["name"] == name), None) if found else {"resources": resources}
        )

    gateway = Gateway(name="inference", namespace="gateway", controller="alb")
    results = (
        gateways.routing(read, gateway, ["gco-inference", "inferfleet-main"]),
        gateways.idle_timeout(read, gateway),
        claims.shared_claim(read, "models", "gco-inference"),
    )
    assert [one for one in results if one.outcome != "pass"] == []


@pytest.mark.parametrize("flavour", ["auto-mode", "karpenter"])
def test_doctor_passes_the_pool(flavour):
    _, pool = documents(FOLDER / f"gpus-{flavour}.yaml")
    assert pools.accelerators(flavour, [], [pool]).outcome == "pass"
