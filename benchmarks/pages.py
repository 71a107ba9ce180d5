"""CPU seconds of the workbench's pages, on a small and a large simulated pump station.

    python benchmarks/pages.py [--rows 5000 100000]

Each page is asked for twice, in the order in which a user comes to them. The fit is left out: it is the
job that `jobs.py` times.
"""

import argparse
import base64
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from uuid import uuid4

from fastapi.testclient import TestClient
from jobs import RUNNING, write_inputs

from softgauge.workbench import worker
from softgauge.workbench.app import make_app
from softgauge.workbench.fits import WorkerProcess

PART_BYTES = 2**20
CHOICES = {
    "target": "feed_density",
    "running": RUNNING,
    "lab_delay": "30min",
    "budget": "quick",
    "workers": "1",
}
BEFORE_THE_FIT = "/data /data/read /look /look/trend?tag=flow_rate /look/relevance /define /define/check /fit"
AFTER_THE_FIT = """/fit/list /use/1/report /use/1/whatif /use/1/whatif/answer?set+flow_rate=10
    /use/1/estimate/chart /use/1/estimates.csv /use/1/download /use/1/live"""


def upload(client: TestClient, area: str, kind: str, file: Path) -> None:
    content = file.read_bytes()
    whole = {"name": file.name, "upload": uuid4().hex, "size": len(content)}
    for offset in range(0, len(content), PART_BYTES):
        part = {"offset": offset, "content": base64.b64encode(content[offset : offset + PART_BYTES]).decode()}
        client.post(f"/files/{area}/{kind}/add", json=whole | part).raise_for_status()


def show_times(client: TestClient, pages: str, rows: int) -> None:
    for page in pages.split():
        seconds = []
        for _ in range(2):
            started = time.process_time()
            client.get(page).raise_for_status()
            seconds.append(time.process_time() - started)
        print(f"| {page} | {rows:,} | {seconds[0]:.2f} | {seconds[1]:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[5000, 100_000])
    WorkerProcess.start = lambda _, *arguments: worker.main(*arguments)  # The fit runs in this process.
    print("| Page | Rows | First | Again |\n|---|--:|--:|--:|")
    for rows in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            write_inputs(rows, None)
            client = TestClient(make_app(Path(scratch, "work")), base_url="http://127.0.0.1")
            for area, name in ("training", "old"), ("new", "new"):
                upload(client, area, "exports", Path(f"{name}.csv"))
                upload(client, area, "lab", Path(f"{name}-lab.csv"))
            client.post("/define", json={name: [value] for name, value in CHOICES.items()}).raise_for_status()
            show_times(client, BEFORE_THE_FIT, rows)
            client.post("/fit/start", json={}).raise_for_status()
            show_times(client, AFTER_THE_FIT, rows)


if __name__ == "__main__":
    main()
