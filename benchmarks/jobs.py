"""CPU seconds of every job, as a command and from Python, on a small and a large simulated pump station.

    python benchmarks/jobs.py [--rows 5000 100000] [--results 5000] [--beside SRC] [--only predict review]

A command's time includes its start. From Python the data are frames, and the job has been run once before on
the first size, so its imports are left out. The sensor is fitted on so many rows, and the other jobs get as
many later ones. Those have a lab result about every 130 rows, or so many `--results` in all. `--beside` also
measures the version whose `src` folder that is.
"""

import argparse
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
from scale import environment_for, measure

from softgauge.historian.write import write_table
from softgauge.simulate.station import ROWS_PER_DAY, simulate_station

RUNNING = "pump_a_running + pump_b_running > 0"
TARGET = f'--target feed_density --lab old-lab.csv --running "{RUNNING}"'
FIT = f"fit old.csv {TARGET} --lab-delay 30min --budget quick --workers 1"
GIVEN = f'old, "feed_density", lab=old_lab, running="{RUNNING}"'
JOBS = {
    "simulate": ("simulate station --rows {rows} --out simulated.csv", None),
    "read": ("convert old.csv --out converted.csv", 'read("old.csv")'),
    "inspect": (f"inspect old.csv {TARGET}", f"inspect({GIVEN})"),
    "inspect's page": ("inspect old.csv --out look.html", 'inspect(old, out="look.html")'),
    "fit": (f"{FIT} --out sensor", f'fit({GIVEN}, lab_delay="30min", budget="quick", workers=1)'),
    "predict": ("predict sensor new.csv --out out.csv", 'load("sensor").predict(new)'),
    "predict with lab": (
        "predict sensor new.csv --lab new-lab.csv --out out.csv",
        'load("sensor").predict(new, lab=new_lab)',
    ),
    "evaluate": (
        "evaluate sensor new.csv --lab new-lab.csv --lab-every 1min",
        'evaluate("sensor", new, lab=new_lab, lab_every="1min")',
    ),
    "export": ("export sensor --onnx sensor.onnx", 'export("sensor", onnx="sensor.onnx")'),
    "post over HTTP": (None, None),
    "review": ("review sensor", 'review("sensor")'),
    "retrain": ("retrain sensor --budget quick --workers 1", 'retrain("sensor", budget="quick", workers=1)'),
}
NEEDS = {"fit": list(JOBS)[4:], "post over HTTP": list(JOBS)[-3:]}
IN_PYTHON = """
import os, sys, time, pandas, softgauge
for folder in sys.argv[2:]:
    os.chdir(folder)
    old, old_lab, new, new_lab = (
        pandas.read_csv(f"{name}.csv", parse_dates=[0]) for name in ("old", "old-lab", "new", "new-lab")
    )
    started = time.process_time()
    eval("softgauge." + sys.argv[1])
print(time.process_time() - started)
"""


def write_inputs(rows: int, results: int | None) -> None:
    station = simulate_station(2 * rows / ROWS_PER_DAY, seed=7)
    for table, suffix in (station.tags, ".csv"), (station.lab, "-lab.csv"):
        is_old = table.iloc[:, 0] < station.tags["time"][rows]
        write_table(table[is_old], "old" + suffix)
        write_table(table[~is_old], "new" + suffix)
    if results:
        truth = station.truth[rows:][["time", "feed_density"]].dropna()
        lab = truth.iloc[np.linspace(0, len(truth) - 1, min(results, len(truth))).astype(int)]
        noise = np.random.default_rng(0).normal(size=len(lab))
        write_table(lab.assign(feed_density=(lab["feed_density"] + noise).round(1)), "new-lab.csv")


def posted(source: Path | None) -> float:
    """The service's CPU seconds, from its start, to take the new rows and results a day at a time."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = sys.executable, "-m", "softgauge", "serve", "sensor", "--port", str(port)
    rows, lab = pd.read_csv("new.csv", index_col=0), pd.read_csv("new-lab.csv", index_col=0)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}/sensors/sensor", timeout=120, trust_env=False)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with psutil.Popen(command, env=environment_for(source), **pipes) as service, client:
        try:
            service.stdout.readline()
            for start in range(0, len(rows), ROWS_PER_DAY):
                day = rows[start : start + ROWS_PER_DAY]
                samples = [
                    {"time": time, "values": {tag: value for tag, value in row.items() if value == value}}
                    for time, row in day.to_dict("index").items()
                ]
                client.post("/samples", json=samples).raise_for_status()
                for time, value in lab["feed_density"][day.index[0] : day.index[-1]].items():
                    client.post("/labs", json={"sampled_at": time, "value": value}).raise_for_status()
            return sum(service.cpu_times()[:2])
        finally:
            service.terminate()


def timed(job: str, rows: int, warm_up: Path, source: Path | None) -> list[float | None]:
    """As a command, and from Python."""
    command, call = JOBS[job]
    if job == "post over HTTP":
        return [posted(source), None]
    script = [sys.executable, "-c", IN_PYTHON, call, warm_up, Path.cwd()]
    return [
        command and measure(*shlex.split(command.format(rows=rows)), source=source)[1],
        call and float(subprocess.check_output(script, env=environment_for(source))),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[5000, 100_000])
    parser.add_argument("--results", type=int)
    parser.add_argument("--beside", type=Path)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    arguments = parser.parse_args()
    versions = {"this": None} | ({"beside": arguments.beside.resolve()} if arguments.beside else {})
    wanted = [job for job in JOBS if not {*arguments.only}.isdisjoint(NEEDS.get(job, [job]))]
    os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    print("| Version | Job | Rows | Command | Python |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for rows in arguments.rows:
            for version, source in versions.items():
                (folder := Path(scratch, f"{version}-{rows}")).mkdir()
                with chdir(folder):
                    write_inputs(rows, arguments.results)
                    for job in wanted:
                        cpu_s = timed(job, rows, Path(scratch, f"{version}-{arguments.rows[0]}"), source)
                        figures = " | ".join("" if each is None else f"{each:.2f}" for each in cpu_s)
                        print(f"| {version} | {job} | {rows:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
