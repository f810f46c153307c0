"""This package and its one library, as a zip file that Python can run."""

import io
import zipfile
from functools import cache
from importlib import resources

FILE = "checks.pyz"
_START = "import sys\nfrom inferfleet.checks.main import main\nsys.exit(main())\n"


@cache
def archive() -> bytes:
    """The same sources give the same bytes."""
    files = {"__main__.py": _START, "inferfleet/__init__.py": ""}
    for package in ("inferfleet.checks", "fastjsonschema"):
        sources = (path for path in resources.files(package).iterdir() if path.name.endswith(".py"))
        files |= {f"{package.replace('.', '/')}/{path.name}": path.read_text(encoding="utf-8") for path in sources}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as zipped:
        for name in sorted(files):
            zipped.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED)
    return packed.getvalue()
