"""The time of `predict` on a plant of ten sensors, over that of ten runs on one sensor each.

    python benchmarks/plant.py [--rows N] [--recipe NAME] [--sensors FOLDER]

The export is the simulated circuit as a CSV file. Each sensor estimates one of its tags from the others that
are no sensor's target. Times are by the clock, with the writing of the estimates as CSV.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import softgauge
from softgauge.simulate.circuit import simulate_circuit

SENSORS = 10
TRAINING_ROWS = 4000
WEEK_ROWS = 120_960


def seconds(run: Callable[[Path], object], folders: list[Path]) -> float:
    started = time.monotonic()
    for folder in folders:
        run(folder)
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=WEEK_ROWS, help="of 5 s; at most a week")
    parser.add_argument("--recipe", default="auto")
    parser.add_argument("--sensors", type=Path, help="a folder that keeps the fitted plant")
    arguments = parser.parse_args()
    frame = simulate_circuit(TRAINING_ROWS + WEEK_ROWS)[: TRAINING_ROWS + arguments.rows]
    targets = list(frame.columns[-SENSORS:])
    with tempfile.TemporaryDirectory() as temporary:
        export, out = Path(temporary, "export.csv"), Path(temporary, "out.csv")
        frame[TRAINING_ROWS:].drop(columns=targets).to_csv(export, index=False)
        plant = arguments.sensors or Path(temporary, "plant")
        for target in targets:
            training = frame[:TRAINING_ROWS].drop(columns=list(set(targets) - {target}))
            softgauge.fit(training, target, recipe=arguments.recipe, budget="quick", out=plant / target)
        (plant / "plant.toml").write_text(f'calculated.sum = "{targets[0]} + {targets[1]}"', encoding="utf-8")

        def command(folder: Path) -> None:
            words = ["-m", "softgauge", "predict", folder, export, "--out", out, "--overwrite"]
            subprocess.run([sys.executable, *words], check=True, capture_output=True)

        def python(folder: Path) -> None:
            softgauge.predict(folder, export, out=out, overwrite=True)

        python(plant / targets[0])  # So that no import is timed.
        for run in command, python:
            apart = seconds(run, [plant / target for target in targets])
            together = seconds(run, [plant])
            print(f"{run.__name__}: apart {apart:.1f} s, as a plant {together:.1f} s, {together / apart:.2f}")


if __name__ == "__main__":
    main()
