import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from inferfleet_sandbox import control
from inferfleet_sandbox.aws.environment import without_profiles

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()


@pytest.mark.slow
def test_the_tutorial_runs_as_typed(tmp_path):
    (item,), commands = (re.findall(rf"```{language}\n(.*?)```", TUTORIAL, re.DOTALL) for language in ("yaml", "sh"))
    (tmp_path / "chat.yaml").write_text(item)
    script = "".join(commands).partition("\n")[2].replace("/tmp/fleet", str(tmp_path / "fleet"))
    env = os.environ | without_profiles() | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    try:
        done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    finally:
        control.down(tmp_path / "fleet")
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(
        words in done.stdout for words in ("the model answers", "chat says: ", "answers are nonsense", "Drift Found")
    ), done.stdout
