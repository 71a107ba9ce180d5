"""Time and memory as the data grows: in rows of the simulated circuit's 58 tags, and in tags of random walks.

    python benchmarks/scale.py [--rows 200000 2000000] [--tags 2000] [--budget quick] [--workers 2]
                               [--format csv] [--beside SRC]

Memory is the peak of the command and its workers together, with shared pages counted once.
`--beside` also measures the version whose `src` folder that is, on the same file.
`--rows` or `--tags` with no number leaves that part out.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

WIDE_ROWS = 500


def held_bytes(process: psutil.Process) -> int:
    """Only Linux shares out the pages that several processes hold. Elsewhere each counts them all."""
    return process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss


def environment_for(source: Path | None) -> dict[str, str]:
    """In which Python finds the softgauge of this `src` folder, if one is given."""
    paths = filter(None, [source, os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}


def measure(*arguments: object, source: Path | None = None) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak GB of one softgauge command."""
    started, peak, cpu_s, environment = time.monotonic(), 0, {}, environment_for(source)
    ended_before = sum(os.times()[2:4])
    command = psutil.Popen(
        [sys.executable, "-m", "softgauge", *map(str, arguments)], stdout=subprocess.DEVNULL, env=environment
    )
    while command.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [command, *command.children(recursive=True)]
            cpu_s |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
            peak = max(peak, sum(map(held_bytes, family)))
        time.sleep(0.1)
    if command.returncode:
        raise SystemExit(f"softgauge {arguments[0]} failed")
    ended_s = sum(os.times()[2:4]) - ended_before  # It has the last tenth of a second too, except on Windows.
    return time.monotonic() - started, max(sum(cpu_s.values()), ended_s), peak / 1e9


def random_walks(tags: int) -> pd.DataFrame:
    """The column `target` is the sum of the first three, with noise."""
    random = np.random.default_rng(0)
    walks = random.normal(size=(WIDE_ROWS, tags)).cumsum(axis=0)
    times = pd.date_range("2025-01-01", periods=WIDE_ROWS, freq="min", name="time")
    frame = pd.DataFrame(walks, times).add_prefix("tag_")
    return frame.assign(target=walks[:, :3].sum(axis=1) + random.normal(size=WIDE_ROWS)).reset_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="*", default=[200_000, 2_000_000])
    parser.add_argument("--tags", type=int, nargs="*", default=[2000])
    parser.add_argument("--budget", default="quick")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    parser.add_argument("--beside", type=Path)
    arguments = parser.parse_args()
    versions = {"this": None} | ({"beside": arguments.beside} if arguments.beside else {})
    effort = "--budget", arguments.budget, "--workers", arguments.workers
    print("| Version | Command | Size | Wall, s | CPU, s | Peak, GB |\n|---|---|--:|--:|--:|--:|")

    def report(version: str, size: str, *command: object) -> None:
        wall_s, cpu_s, peak_gb = measure(*command, source=versions[version])
        figures = f"{wall_s:.1f} | {cpu_s:.1f} | {peak_gb:.2f}"
        print(f"| {version} | `{command[0]}` | {size} | {figures} |", flush=True)

    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as scratch:
            data, out = (Path(scratch, f"{name}.{arguments.format}") for name in ("circuit", "out"))
            measure("simulate", "circuit", "--rows", rows, "--out", data)
            for version in versions:
                sensor = Path(scratch, version)
                size = f"{rows:,} rows"
                report(version, size, "fit", data, "--target", "feed_rate", *effort, "--out", sensor)
                report(version, size, "predict", sensor, data, "--out", out)
    for tags in arguments.tags:
        with tempfile.TemporaryDirectory() as scratch:
            data = Path(scratch, f"walks.{arguments.format}")
            getattr(random_walks(tags), f"to_{arguments.format}")(data, index=False)
            for version in versions:
                sensor = Path(scratch, version)
                size = f"{tags:,} tags"
                report(version, size, "inspect", data, "--target", "target")
                report(version, size, "fit", data, "--target", "target", *effort, "--out", sensor)


if __name__ == "__main__":
    main()
