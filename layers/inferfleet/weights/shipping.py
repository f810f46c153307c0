"""This package as the files of a ConfigMap, and the command that runs them."""

import hashlib
from importlib import resources

from .manifest import canonical

# The tag is dated, so the image does not change under a revision. The image has boto3 in its site-packages.
IMAGE = "public.ecr.aws/lambda/python:3.13.2026.09.28.23"


def files() -> dict[str, str]:
    sources = sorted(resources.files(__package__).iterdir(), key=lambda path: path.name)
    return {path.name: path.read_text(encoding="utf-8") for path in sources if path.name.endswith(".py")}


def digest(data: dict[str, str]) -> str:
    """Returns the hash that names the ConfigMap that holds `data`."""
    return hashlib.sha256(canonical(data).encode()).hexdigest()[:16]


def command(directory: str) -> list[str]:
    """`directory` is where the files are mounted. -P keeps their names from hiding other modules."""
    return ["python3", "-P", "-B", f"{directory}/__main__.py"]
