"""Time and memory to read a clean CSV of 59 columns, against pandas' two engines.

    python benchmarks/reading.py [--rows 200000] [--repeats 5] [--times 10]

It prints medians. Each read runs in a fresh process, after its imports and a small read that warms it up.
Memory is the growth of the process's peak during the read. A row takes about 500 bytes of temporary disk.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from softgauge.historian.read import read_samples
from softgauge.historian.write import write_table

READERS = {
    "pandas, pyarrow": partial(pd.read_csv, engine="pyarrow"),  # It reads ISO times unasked.
    "pandas, c": partial(pd.read_csv, engine="c", parse_dates=["time"]),
    "softgauge": read_samples,
}


def write_plant(path: Path, rows: int, stretches: int = 1) -> None:
    generator = np.random.default_rng(0)
    values = generator.normal(generator.uniform(1, 1000, 58), 5, (rows, 58)).round(3)
    frame = pd.DataFrame(np.tile(values, (stretches, 1)), columns=[f"tag_{n}" for n in range(58)], copy=False)
    frame.insert(0, "time", pd.date_range("2024-01-01", periods=len(frame), freq="10s"))
    write_table(frame, path)


def peak_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(reader: str, path: Path, warm_up: Path) -> tuple[float, float, float]:
    """Seconds by the clock, seconds of CPU, and megabytes."""
    READERS[reader](warm_up)
    peak, clock, cpu = peak_bytes(), time.perf_counter(), time.process_time()
    READERS[reader](path)
    return time.perf_counter() - clock, time.process_time() - cpu, (peak_bytes() - peak) / 1e6


def apart(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--times", type=int, default=10, help="how much longer the larger file is")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tiny, small, large = (Path(folder, f"{name}.csv") for name in ("tiny", "small", "large"))
        write_plant(tiny, 100)
        # A child inherits its parent's peak, so the parent stays small.
        apart(write_plant, small, arguments.rows)
        cases = [(reader, small, arguments.rows) for reader in READERS]
        if arguments.times > 1:
            apart(write_plant, large, arguments.rows, arguments.times)
            cases.append(("softgauge", large, arguments.times * arguments.rows))
        runs = [[apart(measure, *case[:2], tiny) for case in cases] for _ in range(arguments.repeats)]
    print("| Reader | Rows | Clock, s | CPU, s | Memory added, MB |\n|---|--:|--:|--:|--:|")
    for (reader, _, rows), (clock_s, cpu_s, added) in zip(cases, np.median(runs, axis=0), strict=True):
        print(f"| {reader} | {rows:,} | {clock_s:.2f} | {cpu_s:.2f} | {added:,.0f} |")


if __name__ == "__main__":
    main()
