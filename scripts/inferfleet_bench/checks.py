"""How far sound and broken changes move a model's token probabilities, on the checks' own prompts."""

import json
import os
import subprocess
from pathlib import Path

import inferfleet
from inferfleet.checks.measures import overall
from inferfleet.model.api.checks import BuiltinChecks
from inferfleet_bench import rig
from inferfleet_sandbox.engine import MODEL, install
from inferfleet_sandbox.engine.command import POD_FILES

# The tolerance was chosen on the first model alone.
MODELS = (MODEL, "HuggingFaceTB/SmolLM2-360M-Instruct")


def _distances(prefix: Path, model: str) -> dict[str, dict[str, list[float]]]:
    """By `sound` or `broken`, and by change: each prompt's distance."""
    paths = os.pathsep.join([str(Path(inferfleet.__file__).parents[1]), str(POD_FILES)])
    argv = [str(prefix / "bin" / "python"), "-P", str(Path(__file__).with_name("checks_model.py")), model]
    env = os.environ | {"PYTHONPATH": paths, "HF_HUB_CACHE": str(prefix / "hub")}
    return dict(json.loads(subprocess.run(argv, env=env, stdout=subprocess.PIPE, check=True).stdout))


def main() -> None:
    prefix, tolerance = install.ensure(print), BuiltinChecks().tolerance
    found = [
        {
            kind: {name: overall(one) for name, one in changes.items()}
            for kind, changes in _distances(prefix, model).items()
        }
        for model in MODELS
    ]
    rows = [
        (name, kind, *(f"{one[kind][name]:.3f}" for one in found))
        for kind, changes in found[0].items()
        for name in changes
    ]
    margins = [
        (
            "The tolerance is above the highest",
            "sound",
            *(f"{tolerance / max(one['sound'].values()):.1f}x" for one in found),
        ),
        ("It is below the lowest", "broken", *(f"{min(one['broken'].values()) / tolerance:.1f}x" for one in found)),
    ]
    rig.print_table(f"Distance, against a tolerance of {tolerance}", ("Change", "Kind", *MODELS), [*rows, *margins])


if __name__ == "__main__":
    main()
