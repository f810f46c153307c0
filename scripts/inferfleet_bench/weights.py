"""How fast weights arrive, against `aws s3 sync`, and at what cost in memory. Prints Markdown."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import boto3

from inferfleet.adapters.aws.sources import Sources, s3_client
from inferfleet.weights import shipping
from inferfleet_bench.weights_server import BUCKET, Server, make_shard

SHARDS = 4
LATENCY_SECONDS = 0.02
RATE = 80e6
PODS = 8
# Concurrent requests, the size of a range, and the size of a write.
TUNINGS = [(16, "16MB", "1MB"), (32, "16MB", "1MB"), (32, "64MB", "1MB"), (64, "32MB", "4MB")]
UPLOADS = {
    "crc32": "composite CRC-32",
    "md5": "multipart MD5 ETag",
    "crc64nvme": "CRC-64/NVME, under KMS",
}
# A child's peak memory starts from its parent's, so a small parent takes the measure.
MEASURE = """\
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True, order=True)
class Run:
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def timed(*commands: list[str]) -> Run:
    """Runs them all at once."""
    began = time.monotonic()
    processes = [
        subprocess.Popen([sys.executable, "-S", "-c", MEASURE, *command], stdout=subprocess.PIPE, text=True)
        for command in commands
    ]
    outputs = [process.communicate()[0] for process in processes]
    seconds = time.monotonic() - began
    if any(process.returncode for process in processes):
        raise SystemExit(f"a run failed: {outputs}")
    peaks, cpus = zip(*(output.split()[-2:] for output in outputs), strict=True)
    return Run(seconds, sum(map(float, cpus)), max(map(int, peaks)))


class Bench:
    def __init__(self, folder: Path, size: int) -> None:
        self.folder, self.target = folder, folder / "target"
        names = [f"model-{number:05}-of-{SHARDS:05}.safetensors" for number in range(1, SHARDS + 1)]
        self.server = Server([make_shard(folder / name, size // SHARDS) for name in names], LATENCY_SECONDS)
        self.size = size // SHARDS * SHARDS
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(
            AWS_ENDPOINT_URL=self.server.url,
            AWS_ACCESS_KEY_ID="bench",
            AWS_SECRET_ACCESS_KEY="bench",
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
            AWS_CONFIG_FILE=str(folder / "aws-config"),
            AWS_SHARED_CREDENTIALS_FILE=os.devnull,
            no_proxy="127.0.0.1",
        )
        (folder / "code").mkdir()
        for name, text in shipping.files().items():
            (folder / "code" / name).write_text(text, encoding="utf-8")
        sources = Sources(s3_client(boto3.Session()))
        for upload in UPLOADS:
            manifest = sources.pin(f"s3://{BUCKET}/{upload}")
            assert {file.checksum and file.checksum.algorithm for file in manifest.files} == {upload}
            (folder / f"{upload}.json").write_text(manifest.dumps())

    def _clear(self) -> None:
        shutil.rmtree(self.target, ignore_errors=True)
        self.target.mkdir()
        self.server.sent.clear()
        # Or one run would pay for the writes of the last.
        os.sync()

    def _resolve(self, upload: str, pod: int = 0) -> list[str]:
        options = {
            "manifest": self.folder / f"{upload}.json",
            "cache": self.target,
            "view": self.target / f"view-{pod}",
            "holder": f"pod-{pod}",
            "mode": "required",
            "report": self.folder / "report.json",
        }
        command = shipping.command(str(self.folder / "code"))[1:]
        return [sys.executable, *command, "resolve", *(f"--{name}={value}" for name, value in options.items())]

    def cold(self, upload: str, pods: int = 1) -> Run:
        self._clear()
        return timed(*(self._resolve(upload, pod) for pod in range(pods)))

    def warm(self, upload: str) -> Run:
        run = timed(self._resolve(upload))
        assert json.loads((self.folder / "report.json").read_text())["outcome"] == "cache"
        return run

    def sync(self, tuning: tuple[int, str, str] | None = None) -> Run:
        self._clear()
        settings = "s3 =\n  max_concurrent_requests = {}\n  multipart_chunksize = {}\n  io_chunksize = {}\n"
        (self.folder / "aws-config").write_text("[default]\n" + (settings.format(*tuning) if tuning else ""))
        run = timed([sys.executable, "-m", "awscli", "s3", "sync", "--quiet", f"s3://{BUCKET}/crc32", str(self.target)])
        assert sum(path.stat().st_size for path in self.target.iterdir()) == self.size
        return run


def medians(contenders: dict[str, Callable[[], Run]], rounds: int) -> tuple[dict[str, Run], dict[str, list[Run]]]:
    """They take turns, so that other load on the machine falls on all alike."""
    runs: dict[str, list[Run]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            runs[name].append(contender())
    return {name: sorted(each)[len(each) // 2] for name, each in runs.items()}, runs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dir", type=Path, help="on the disk to measure; it needs twice the model's size")
    given = parser.parse_args()
    default, targets, peak = "`aws s3 sync`, defaults", list[tuple[str, str, bool]](), 0
    tuned = {"`aws s3 sync`, {} requests of {}, writes of {}".format(*tuning): tuning for tuning in TUNINGS}
    ours = {f"inferfleet, {label}": upload for upload, label in UPLOADS.items()}

    with tempfile.TemporaryDirectory(dir=given.dir) as folder:
        bench = Bench(Path(folder), given.megabytes * 10**6)
        print(f"{given.megabytes} MB in {SHARDS} shards, {os.cpu_count()} cores, median of {given.rounds}.\n")
        print("| Per connection | Client | Seconds (range) | CPU s | Peak MB | vs defaults | vs best tuning |")
        print("|---|---|---|---|---|---|---|")
        contenders: dict[str, Callable[[], Run]] = {default: bench.sync}
        contenders |= {name: partial(bench.sync, tuning) for name, tuning in tuned.items()}
        contenders |= {name: partial(bench.cold, upload) for name, upload in ours.items()}
        for bench.server.rate, cap in (None, "no cap"), (RATE, f"{RATE / 1e6:.0f} MB/s"):
            median, runs = medians(contenders, given.rounds)
            best = min(tuned, key=median.__getitem__)
            for name in default, best, *ours:
                run, spread = median[name], f"{min(runs[name]).seconds:.2f}-{max(runs[name]).seconds:.2f}"
                ratios = " | ".join(f"{median[other].seconds / run.seconds:.2f}x" for other in (default, best))
                cost = f"{run.cpu_seconds:.1f} | {run.peak_bytes / 1e6:.0f}"
                print(f"| {cap} | {name} | {run.seconds:.2f} ({spread}) | {cost} | {ratios} |", flush=True)
            peak = max(peak, *(run.peak_bytes for name in ours for run in runs[name]))
        for name, upload in ours.items():
            ratio = median[default].seconds / median[name].seconds
            targets.append((f"Cold, capped, at least 2x the defaults: {UPLOADS[upload]}", f"{ratio:.2f}x", ratio >= 2))
        together = bench.cold("crc32", PODS)
        copies = sum(bench.server.sent) / bench.size
        warm = max(bench.warm("crc32") for _ in range(5))
        peak = max(peak, together.peak_bytes)
        bench.server.shutdown()

    targets += [
        ("Warm start in at most 1 s", f"{warm.seconds:.2f} s, slowest of 5", warm.seconds <= 1),
        (f"{PODS} pods at once download once", f"{copies:.3f} copies, in {together.seconds:.2f} s", copies == 1),
        ("Peak resident memory at most 256 MB", f"{peak / 1e6:.0f} MB", peak <= 256e6),
    ]
    print("\n| Target | Measured | |\n|---|---|---|")
    for target, measured, met in targets:
        print(f"| {target} | {measured} | {'met' if met else 'missed'} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
