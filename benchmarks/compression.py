"""What a historian's compression costs a sensor that is fitted on its export and then given raw readings.

    python benchmarks/compression.py [--seeds 3] [--deviation 0.05]

The data is the simulated pump: 36 hours to fit on, with a lab result every five minutes, and the next 12
hours to score. The deviation is a share of each tag's range.
"""

import argparse
from unittest.mock import patch

import numpy as np
import pandas as pd

import softgauge
from softgauge.simulate.pump import simulate_pump

TARGET, ROWS, FITTED = "feed_density", 17_280, 12_960


def swinging_door(values: np.ndarray, deviation: float) -> list[int]:
    """The rows that are kept: every other lies within the deviation of the line between them."""
    kept, low, high = [0], -np.inf, np.inf
    for row in range(1, len(values)):
        if not low <= (values[row] - values[kept[-1]]) / (row - kept[-1]) <= high:
            kept.append(row - 1)
            low, high = -np.inf, np.inf
        rise, run = values[row] - values[kept[-1]], row - kept[-1]
        low, high = max(low, (rise - deviation) / run), min(high, (rise + deviation) / run)
    return [*kept, len(values) - 1]


def compressed(tags: pd.DataFrame, share: float) -> pd.DataFrame:
    parts = []
    for name, tag in tags.set_index("time").items():
        kept = swinging_door(tag.to_numpy(), share * np.ptp(tag.quantile([0.01, 0.99])))
        parts.append(tag.iloc[kept].rename("value").reset_index().assign(tag=name))
    return pd.concat(parts)


def errors(seed: int, share: float) -> list[float]:
    plant = simulate_pump(ROWS, seed).ffill().bfill()
    tags, later = plant[:FITTED].drop(columns=TARGET), plant[FITTED:].set_index("time")

    def rmse(data: pd.DataFrame) -> float:
        lab = plant[:FITTED:30][["time", TARGET]]
        sensor = softgauge.fit(data, TARGET, lab=lab, period="10s", budget="quick", workers=1)
        estimates = sensor.predict(later.drop(columns=TARGET)).set_index("time")["estimate"]
        return float(np.sqrt(((estimates - later[TARGET]) ** 2).mean()))

    export = compressed(tags, share)
    with patch("softgauge.fitting.learning.compressed_tags", return_value=()):
        held = rmse(export)
    return [rmse(tags), held, rmse(export)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--deviation", type=float, default=0.05)
    arguments = parser.parse_args()
    found = [errors(seed, arguments.deviation) for seed in range(arguments.seeds)]
    table = pd.DataFrame(found, columns=["raw", "held", "lines"]).rename_axis("seed")
    print(table.round(2))
    print(
        "Over raw, geometric mean:", np.exp(np.log(table.div(table["raw"], axis=0)).mean()).round(2).to_dict()
    )


if __name__ == "__main__":
    main()
