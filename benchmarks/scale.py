"""Time and memory of `fit` and `predict` as the rows grow, on the simulated circuit's 58 tags.

    python benchmarks/scale.py [--rows 200000 2000000] [--budget normal]

Memory is the peak of the resident sizes of the command and its workers, added up.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil


def measure(*arguments: object) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak GB of one softgauge command."""
    started, peak, cpu_s = time.monotonic(), 0, {}
    command = psutil.Popen(
        [sys.executable, "-m", "softgauge", *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    while command.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [command, *command.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
            cpu_s |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
        time.sleep(0.1)
    if command.returncode:
        raise SystemExit(f"softgauge {arguments[0]} failed")
    return time.monotonic() - started, sum(cpu_s.values()), peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--budget", default="normal")
    arguments = parser.parse_args()
    print("| Command | Rows | Wall, s | CPU, s | Peak, GB |\n|---|--:|--:|--:|--:|")
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as scratch:
            data, sensor, out = (Path(scratch, name) for name in ("circuit.parquet", "sensor", "out.parquet"))
            measure("simulate", "circuit", "--rows", rows, "--out", data)
            fit = "fit", data, "--target", "feed_rate", "--budget", arguments.budget, "--out", sensor
            for command in fit, ("predict", sensor, data, "--out", out):
                wall_s, cpu_s, peak_gb = measure(*command)
                print(
                    f"| `{command[0]}` | {rows:,} | {wall_s:.0f} | {cpu_s:.0f} | {peak_gb:.2f} |", flush=True
                )


if __name__ == "__main__":
    main()
