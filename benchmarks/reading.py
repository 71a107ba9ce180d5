"""Time and memory to read a clean CSV of 59 columns, against pandas' two engines.

    python benchmarks/reading.py [--rows 200000] [--repeats 5] [--times 10] [--untidy]

`--untidy` times files as plants have them instead, against pandas when it is told their format.
It prints the least of the repeats, since a busy machine only adds. Each read runs in a fresh process,
after its imports and a small read that warms it up.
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
    frame.insert(0, "time", pd.date_range("2024-01-13", periods=len(frame), freq="10s"))
    write_table(frame, path)


def write_untidy(folder: Path, rows: int) -> None:
    """The clean file's numbers, or as many of them as suit the format."""
    write_plant(clean := folder / "clean.csv", rows)
    frame = pd.read_csv(clean, parse_dates=["time"])
    frame.to_parquet(folder / "Parquet.parquet")
    day_first = frame["time"].dt.strftime("%d.%m.%Y %H:%M:%S")
    frame.assign(time=day_first).to_csv(folder / "decimal commas.csv", sep=";", decimal=",", index=False)
    long = frame.assign(time=day_first)[: rows // 10].melt("time", var_name="tag")
    long.to_csv(folder / "long.csv", index=False)
    (folder / "20 files").mkdir()
    for number, part in frame.groupby(np.arange(rows) * 20 // rows):
        write_table(part, folder / "20 files" / f"{number}.csv")
    failed = np.random.default_rng(0).random(frame.shape) < 0.001 * (frame.columns != "time")
    worded = frame.astype(object).mask(failed, "I/O Timeout")
    worded.to_csv(folder / "words.csv", index=False)
    worded[: rows // 20].to_excel(folder / "words.xlsx", index=False, engine="xlsxwriter")


def told_pandas(path: Path) -> pd.DataFrame:
    if path.is_dir():
        return pd.concat(map(told_pandas, path.iterdir()))
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    told = {"na_values": ["I/O Timeout"], "parse_dates": ["time"]}
    if path.suffix == ".xlsx":
        return pd.read_excel(path, engine="calamine", **told)
    if path.stem == "long":
        return pd.read_csv(path, dayfirst=True, **told).pivot(index="time", columns="tag", values="value")
    european = {"sep": ";", "decimal": ",", "dayfirst": True} if path.stem == "decimal commas" else {}
    return pd.read_csv(path, **european, **told)


def peak_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(reader: str, path: Path, warm_up: Path) -> tuple[float, float, float]:
    """Seconds by the clock, seconds of CPU, and megabytes."""
    read = READERS.get(reader, told_pandas)
    read(warm_up)
    peak, clock, cpu = peak_bytes(), time.perf_counter(), time.process_time()
    read(path)
    return time.perf_counter() - clock, time.process_time() - cpu, (peak_bytes() - peak) / 1e6


def apart(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--times", type=int, default=10, help="how much longer the larger file is")
    parser.add_argument("--untidy", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tiny, small, large = (Path(folder, f"{name}.csv") for name in ("tiny", "small", "large"))
        write_plant(tiny, 100)
        # A child inherits its parent's peak, so the parent stays small.
        if arguments.untidy:
            (files := Path(folder, "untidy")).mkdir()
            apart(write_untidy, files, arguments.rows)
            paths = sorted(path for path in files.iterdir() if path.stem != "clean")
            cases = [(reader, path, path.name) for path in paths for reader in ("pandas, told", "softgauge")]
        else:
            apart(write_plant, small, arguments.rows)
            cases = [(reader, small, f"{arguments.rows:,} rows") for reader in READERS]
            if arguments.times > 1:
                apart(write_plant, large, arguments.rows, arguments.times)
                cases.append(("softgauge", large, f"{arguments.times * arguments.rows:,} rows"))
        runs = [[apart(measure, *case[:2], tiny) for case in cases] for _ in range(arguments.repeats)]
    print("| Reader | File | Clock, s | CPU, s | Memory added, MB |\n|---|---|--:|--:|--:|")
    for (reader, _, file), (clock_s, cpu_s, added) in zip(cases, np.min(runs, axis=0), strict=True):
        print(f"| {reader} | {file} | {clock_s:.2f} | {cpu_s:.2f} | {added:,.0f} |")


if __name__ == "__main__":
    main()
