"""The runtime's command line."""

import argparse
import math
import os
import re
from pathlib import Path
from typing import NoReturn

from .errors import Mode, WeightsCode, WeightsError
from .remotes import CONNECTIONS

TERMINATION_LOG = Path("/dev/termination-log")
_UNITS = {"": 1} | {
    letter + binary: base**power for power, letter in enumerate("KMGT", 1) for binary, base in (("", 1000), ("i", 1024))
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise WeightsError(WeightsCode.INVALID_OPTIONS, message)


def size(text: str) -> int:
    if not (found := re.fullmatch(r"(\d+)([KMGT]i?)?", text)):
        raise argparse.ArgumentTypeError("must be a number of bytes, such as 500000, 20G or 1Ti")
    return int(int(found[1]) * _UNITS[found[2] or ""])


def seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be a number of seconds")
    return float(text)


def connections(text: str) -> int:
    if not 1 <= int(text) <= 64:
        raise argparse.ArgumentTypeError("must be from 1 to 64")
    return int(text)


def directory(text: str) -> Path:
    # Paths are made absolute, because the view's links are followed from another working directory.
    return Path(text).absolute()


def report_path(arguments: list[str]) -> Path | None:
    """Parses this one option by itself, so that a mistake in the others can be reported."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--report", type=Path, nargs="?")
    given: Path | None = parser.parse_known_args(arguments)[0].report
    return given or (TERMINATION_LOG if TERMINATION_LOG.exists() else None)


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="weights", description="Fetches, verifies and caches model weights.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        sub.add_argument("--cache", type=directory, action="append", required=True, help="repeat it, best first")
        sub.add_argument("--report", type=Path, help=f"where the JSON result goes; by default {TERMINATION_LOG}")
        return sub

    resolve = command("resolve", "Make the weights available to this pod.")
    prefetch = command("prefetch", "Fill a cache for pods that start later.")
    hold = command("hold", "Keep the weights from eviction until SIGTERM.")
    command("list", "Show the entries.")
    verify = command("verify", "Hash entries, and quarantine the corrupt.")
    prune = command("prune", "Remove leftovers, and entries that no pod holds.")

    for sub in resolve, prefetch, hold:
        sub.add_argument("--manifest", type=Path, required=True)
    for sub in resolve, hold:
        uid = os.environ.get("POD_UID")
        sub.add_argument("--holder", default=uid, required=not uid, help="by default $POD_UID")
    for sub in resolve, prefetch:
        sub.add_argument("--mirror", help="s3://bucket/prefix")
        sub.add_argument("--no-source", action="store_true", help="use only the caches and the mirror")
        sub.add_argument("--connections", type=connections, default=CONNECTIONS)
        sub.add_argument("--max-model-bytes", type=size)
        sub.add_argument("--min-free-bytes", type=size, default=1 << 30)
    for sub in resolve, prefetch, prune:
        sub.add_argument("--max-store-bytes", type=size)
    for sub in resolve, prefetch, verify:
        sub.add_argument("--timeout", type=seconds, default=1800, help="seconds, for waiting and working together")
    for sub in verify, prune:
        sub.add_argument("identities", nargs="*")
    resolve.add_argument("--view", type=directory, required=True, help="the pod's directory for the engine")
    resolve.add_argument("--mode", type=Mode, choices=list(Mode), default=Mode.PREFERRED)
    verify.add_argument("--no-quarantine", action="store_true")
    prune.add_argument("--idle-seconds", type=seconds)
    return parser.parse_args(arguments)
