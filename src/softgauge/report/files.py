"""Writes a summary into a folder."""

import json
from pathlib import Path

from softgauge.historian.write import write_table
from softgauge.report.html import report_html
from softgauge.report.records import metrics, trials
from softgauge.report.summary import Summary
from softgauge.sensor.storage import write_atomically

REPORT = "report.html"
METRICS = "metrics.json"
TRIALS = "trials.csv"


def write_report(summary: Summary, folder: Path) -> Path:
    """Write the page, the metrics and, for a fit, the trials. Returns the page's path."""
    write_atomically(folder / METRICS, json.dumps(metrics(summary), indent=2, allow_nan=False).encode())
    write_atomically(folder / REPORT, report_html(summary).encode())
    if summary.training:
        write_table(trials(summary.training), folder / TRIALS)
    return folder / REPORT
