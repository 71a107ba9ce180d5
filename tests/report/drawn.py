"""Reads charts back from a page, as its script does."""

import base64
import html
import json
import re
import zlib

import numpy as np


def _unpacked(record):
    if "steps" not in record:
        return record
    steps = np.frombuffer(zlib.decompress(base64.b64decode(record["steps"])))
    return np.where(np.isnan(steps), np.nan, np.nancumsum(steps) / 10.0 ** record["decimals"])


def charts_in(page):
    found = re.findall('data-chart="([^"]*)"', page)
    return [json.loads(html.unescape(text), object_hook=_unpacked) for text in found]


def named(chart, name, lane=0):
    """The lane's last series of that name."""
    return [series for series in chart["lanes"][lane]["series"] if series["name"] == name][-1]
