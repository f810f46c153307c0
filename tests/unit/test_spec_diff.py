import pytest

from inferfleet.decide.render.spec_diff import spec_differences


def differences(before, after):
    return {one.field: (one.change, one.before, one.after) for one in spec_differences(before, after)}


def test_only_what_differs_is_listed_field_by_field():
    before = {"image": "a:1", "gpu_count": 2, "resources": {"limits": {"cpu": "1", "memory": "8Gi"}}}
    after = {"image": "a:2", "port": 9000, "resources": {"limits": {"cpu": "1", "memory": "9Gi"}}}
    assert differences(before, after) == {
        "image": ("changed", "a:1", "a:2"),
        "gpu_count": ("removed", "2", None),
        "port": ("added", None, "9000"),
        "resources.limits.memory": ("changed", "8Gi", "9Gi"),
    }


def test_variables_are_only_named_wherever_they_are_set():
    def spec(value):
        container = {"name": "server", "env": [{"name": "B", "value": value}, {"name": "SAME", "value": "x"}]}
        env = {"A": value, "REF": {"secret": value, "key": "k"}}
        return {"env": env, "pod_patch": {"spec": {"containers": [container], "initContainers": [{"env": value}]}}}

    named = ("env.A", "env.REF", "pod_patch.spec.containers.server.env.B.value", "pod_patch.spec.initContainers")
    assert differences(spec("old"), spec("new")) == dict.fromkeys(named, ("changed", None, None))


@pytest.mark.parametrize(
    ("args", "shown"),
    [
        (["--api-key", "one", "two", "--seed", "1"], "--api-key *** *** --seed 1"),
        (["--hf-token=abc"], "'--hf-token=***'"),
        (["-c", "HF_TOKEN=abc serve --api-key 'a b' --seed 1"], "-c 'HF_TOKEN=*** serve --api-key *** --seed 1'"),
        (["--auth", "Bearer from-the-env"], "--auth 'Bearer ***'"),
        (["--tokenizer", "t", "--max-num-batched-tokens", "1"], "--tokenizer t --max-num-batched-tokens 1"),
    ],
)
def test_arguments_are_shown_without_credentials(args, shown):
    env = {"env": {"AUTH": "from-the-env", "DEBUG": "1"}}
    assert differences(env, env | {"args": args}) == {"args": ("added", None, shown)}
