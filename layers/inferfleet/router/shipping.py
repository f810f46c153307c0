"""The router and its libraries as the files of ConfigMaps, so that a pod needs no image of ours and no download."""

import io
import lzma
import tarfile
from collections.abc import Mapping
from importlib import resources

LIBRARIES = ("aiohttp", "orjson", "prometheus-client", "uvloop")
# This is the Python of the image that the router runs on, for which its libraries are chosen.
PYTHON = "3.13"
BOOT_FILE = "boot.py"
# A ConfigMap holds 1 MiB, and is sent as base64.
PART_BYTES = 720 << 10


def archive(files: Mapping[str, bytes]) -> bytes:
    """The same files give the same bytes."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as out:
        for name in sorted(files):
            member = tarfile.TarInfo(name)
            member.size = len(files[name])
            out.addfile(member, io.BytesIO(files[name]))
    return lzma.compress(packed.getvalue())


def parts(libraries: bytes) -> list[dict[str, bytes]]:
    """The files of each ConfigMap. A release that changes only our own code changes only the first."""
    sources = (path for path in resources.files(__package__).iterdir() if path.name.endswith(".py"))
    code = {f"inferfleet/router/{path.name}": path.read_bytes() for path in sources}
    own = {
        BOOT_FILE: code[f"inferfleet/router/{BOOT_FILE}"],
        "router.00.part": archive(code | {"inferfleet/__init__.py": b""}),
    }
    starts = enumerate(range(0, len(libraries), PART_BYTES))
    return [own, *({f"libraries.{index:02}.part": libraries[at : at + PART_BYTES]} for index, at in starts)]
