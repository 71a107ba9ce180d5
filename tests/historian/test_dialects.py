"""Tables written in random dialects read back as they were, and no text makes the reader crash."""

import contextlib
import csv
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from softgauge.core.errors import UserError
from softgauge.core.samples import BAD
from softgauge.historian.lab import read_lab
from softgauge.historian.options import ReadOptions
from softgauge.historian.read import read_samples

TAGS = ["Pump current", "FT-101.PV", "给矿浓度", "Плотность", "Trübe; roh", 'Pipe 6", wet', "% Iron Feed"]
TIME_FORMATS = [
    ["%Y-%m-%dT%H:%M:%S"],
    ["%d/%m/%Y %H:%M:%S"],
    ["%m/%d/%Y %I:%M:%S %p"],
    ["%d-%b-%y %H:%M:%S"],
    ["%B %d, %Y %H:%M:%S.%f"],
    ["%d.%m.%Y", "%H:%M:%S"],
    ["%Y/%m/%d", "%I:%M:%S %p"],
]


@contextlib.contextmanager
def saved(data):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.csv").write_bytes(data)
        yield Path(folder, "a.csv")


@st.composite
def exports(draw):
    """A file's bytes, and the times, tags and values in it."""

    def pick(*options):
        return draw(st.sampled_from(options))

    generator = np.random.default_rng(draw(st.integers(0, 2**32)))
    tags = draw(st.lists(st.sampled_from(TAGS), min_size=1, max_size=4, unique=True))
    times = pd.date_range("2024-03-13 23:59:30", periods=pick(3, 12, 40), freq=pick("10s", "7min", "13h"))
    values = (generator.normal(size=(len(times), len(tags))) * pick(1, 1e3, 1e6)).round(2)
    values[1:][generator.random(values[1:].shape) < pick(0, 0.2)] = BAD
    marks = pick({44: ""}, {}, {44: "", 46: ","}, {44: ".", 46: ","}, {44: "\xa0", 46: ","})
    formats, bad, layout = (
        pick(*TIME_FORMATS),
        pick("Bad Input", "1E+30", "#N/A"),
        pick("wide", "long", "pairs"),
    )
    heads = ["Date", "Time"][: len(formats)]
    stamps = [[time.strftime(each) for each in formats] for time in times]
    cells = [[bad if value == BAD else f"{value:,.2f}".translate(marks) for value in row] for row in values]
    body = list(zip(stamps, cells, strict=True))
    if layout == "wide":
        head = [[*heads, *tags]] + [[""] * len(heads) + ["t/h"] * len(tags)] * pick(0, 1)
        rows = [[*stamp, *row] for stamp, row in body]
    elif layout == "long":
        head = [["TagName", *heads, "Value"]]
        rows = [[tag, *stamp, cell] for stamp, row in body for tag, cell in zip(tags, row, strict=True)]
    else:
        head = [[name for tag in tags for name in (*heads, tag)]]
        rows = [[each for cell in row for each in (*stamp, cell)] for stamp, row in body]
    rows = rows[:: pick(1, -1)]
    rows[2:2] = pick([], [[]], head)
    title = pick([], [["Thickener 2 export"], []], [["Exported:", "2024-04-20 10:00"], ["Rows:", "12"]])
    text = io.StringIO()
    quoting = pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    writer = csv.writer(text, delimiter=pick(*",;\t|"), lineterminator=pick("\n", "\r\n"), quoting=quoting)
    writer.writerows([*title, *head, *rows, *pick([], [[], ["End of report"]])])
    return text.getvalue().encode(pick("utf-8", "utf-8-sig", "utf-16")), times, tags, values


@settings(max_examples=100)
@given(exports())
def test_any_dialect_reads_back(export):
    data, times, tags, values = export
    with saved(data) as path:
        samples = read_samples(path)
    assert sorted(samples.tags) == sorted(tags)
    np.testing.assert_array_equal(samples.block.times, times.as_unit("ns").asi8)
    np.testing.assert_array_equal(samples.select(tags).values, values)


CELLS = [
    "",
    "time",
    "Date",
    "tag",
    "value",
    "Quality",
    "a",
    "available_at",
    "1",
    "1,240",
    "1.5",
    "1e999",
    "45365.5",
]
CELLS += [
    "2024-03-14",
    "2024-03-14 08:00",
    "04/13/24 8:00 +02",
    "08:00",
    "1710428820",
    '"',
    "Bad",
    "Total",
    "٣",
]


@settings(max_examples=100)
@given(st.lists(st.lists(st.sampled_from(CELLS), max_size=4), max_size=6), st.sampled_from(",;\t "))
def test_any_jumble_gives_samples_or_a_message(rows, separator):
    with saved("\n".join(map(separator.join, rows)).encode()) as path:
        with contextlib.suppress(UserError):
            samples = read_samples(path)
            assert samples.block.values.shape == (len(samples.block), len(samples.tags))
            assert len(samples.block)
            assert (np.diff(samples.block.times) > 0).all()
        with contextlib.suppress(UserError):
            assert np.isfinite(read_lab(path, "a", ReadOptions(), utc=False)[0].values).all()
