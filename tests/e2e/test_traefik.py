import json
import os
import subprocess
import sys

import pytest

from inferfleet_sandbox import namespace
from tests.sandbox.rig import OFFICIAL_CRDS


@pytest.mark.slow
def test_through_real_traefik_the_split_matches_and_no_request_is_lost(tmp_path):
    if not OFFICIAL_CRDS or not namespace.available():
        pytest.skip("needs the official Gateway API schemas and a Linux network namespace")
    command = [sys.executable, "-m", "inferfleet_bench.traffic", tmp_path / "figures.json"]
    subprocess.run(command, env=os.environ | {"INFERFLEET_CRDS": OFFICIAL_CRDS}, check=True)
    figures = json.loads((tmp_path / "figures.json").read_text())
    assert (figures["split_10"], figures["split_50"]) == pytest.approx((10, 50), abs=2)
    for story in ("promotion", "rollback"):
        assert figures[story]["lost"] == 0
        assert figures[story]["requests"] >= 2000
