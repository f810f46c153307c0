import json

import pytest
from click.testing import CliRunner

from inferfleet.adapters.store.items import typed
from inferfleet.client import InferfleetError
from inferfleet.decide.render.admission import check
from inferfleet_cli.files import valid_items
from inferfleet_cli.main import cli

CLEAN = """\
endpoint_name: llm
target_regions: [us-east-1]
spec:
  image: vllm/vllm-openai:v0.26.0
  replicas: 2
  env:
    GREETING: grüß 你好
"""
ITEM = {
    "endpoint_name": "llm",
    "target_regions": ["us-east-1"],
    "spec": {"image": "vllm/vllm-openai:v0.26.0", "replicas": 2, "env": {"GREETING": "grüß 你好"}},
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "a.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return valid_items([str(tmp_path / "a.yaml")])

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n# a comment\n{CLEAN}---\n",
        json.dumps(ITEM, indent="\t"),
        json.dumps([ITEM], ensure_ascii=False).encode("utf-16"),
        json.dumps(typed(ITEM)).encode("utf-8-sig"),
        json.dumps({"Items": [typed(ITEM)], "Count": 1}),
        json.dumps({"Item": typed(ITEM)}),
    ],
)
def test_however_a_file_is_saved_it_gives_the_same_item(read, content):
    assert read(content) == [ITEM]


def test_text_stays_as_typed(read):
    written = ["1.10", "no", "0755", "1e3", "True", "2027-01-02", "12:30", "1_000", "0.90", "-0", "7", "true"]
    (item,) = read(f"{CLEAN}  args: [{', '.join(written)}]\n")
    assert check(item, None)[0].spec.args == written


def test_a_patch_is_read_as_kubectl_would(read):
    patch = "{spec: {hostUsers: False, nodeSelector: {gpu: yes}, volumes: [{secret: {defaultMode: 0400}}]}}"
    pod = read(f"{CLEAN}  pod_patch: {patch}\n")[0]["spec"]["pod_patch"]["spec"]
    assert pod == {"hostUsers": False, "nodeSelector": {"gpu": "yes"}, "volumes": [{"secret": {"defaultMode": 256}}]}


def test_anchors_and_several_documents(read):
    text = "- endpoint_name: a\n  spec: &s {image: x, replicas: 2}\n- endpoint_name: b\n  spec: {<<: *s, replicas: 3}\n"
    assert [item["spec"]["replicas"] for item in read(f"{text}---\n{CLEAN}")] == [2, 3, 2]


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (CLEAN.replace("replicas", "replica"), r"a.yaml:5: spec.replica: unknown field; did you mean replicas"),
        (CLEAN + "  replicas: 3\n", "a.yaml:8: spec.replicas is given twice"),
        (CLEAN + "\tport: 1\n", "a.yaml:8: not valid YAML or JSON: indent with spaces"),
        (f"```yaml\n{CLEAN}```\n", "a.yaml:1: .*Markdown"),
        (CLEAN.replace("name: ", "name:\xa0"), "a.yaml:1: a no-break space"),
        (CLEAN + "\xa0\xa0gpu_count: 4\n", "a.yaml:8: a no-break space"),
        ('// ours\n{\n  "endpoint_name": "llm"\n}', "a.yaml:1: not valid JSON: it has no comments"),
        ('{\n  // ours\n  "endpoint_name": "llm"\n}', "a.yaml:2: not valid JSON: it has no comments"),
        (json.dumps([ITEM], indent="\t").replace("replicas", "replica"), "a.yaml:9: spec.replica: unknown field"),
        (f"{CLEAN}---\n{CLEAN}", "a.yaml:9: endpoint_name: llm is in .*a.yaml:1 already"),
        (CLEAN.replace("你好", "").encode("cp1252"), "save it as UTF-8"),
        ("# nothing\n", "there is no item"),
        ("just words", "must be a map"),
        ("[" * 100_000, "levels deep"),
        (
            "a: &a [x,x,x,x,x,x,x,x]\n"
            + "".join(f"{n}: &{n} [{f'*{p},' * 8}]\n" for p, n in zip("abcdefgh", "bcdefghi", strict=True)),
            "at most|its aliases make",
        ),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(read, content, says):
    with pytest.raises(InferfleetError, match=says):
        read(content)


def test_a_directory_and_standard_input(tmp_path):
    (tmp_path / "a.yml").write_text(CLEAN.replace("llm\n", "a\n"))
    (tmp_path / "notes.txt").write_text("not an item")
    result = CliRunner().invoke(cli, ["validate", "-f", str(tmp_path), "-f", "-"], input=CLEAN)
    assert result.output == "a is valid\nllm is valid\n"


@pytest.mark.parametrize("value", ["*hunter2", "!hunter2"])
def test_an_env_value_that_yaml_misreads_is_not_quoted_back(read, value):
    with pytest.raises(InferfleetError, match="in quotes") as refused:
        read(f"{CLEAN}    TOKEN: {value}\n".encode())
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(("line", "parent"), [("replicas: 3", "spec"), ("steps: [{weight: 50}]", "rollout")])
def test_a_field_at_the_wrong_level_is_refused_by_name(read, line, parent):
    with pytest.raises(InferfleetError, match=f"a.yaml:8: {line.split(':')[0]}: belongs under {parent}"):
        read(f"{CLEAN}{line}\n")


def test_aliases_that_blow_a_file_up_are_refused(read):
    text, row, rows = "x" * 30_000, ", ".join(["*text"] * 300), ", ".join(["*row"] * 300)
    with pytest.raises(InferfleetError, match="its aliases make it over 200 times as large"):
        read(f"{CLEAN}a: &text {text}\nb: &row [{row}]\nc: [{rows}]\n")
