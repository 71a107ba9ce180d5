"""Times as people and historians write them."""

import pandas as pd


def parse_time(text: str, *, utc: bool, timezone: str | None) -> int:
    """A time that the user typed, on the data's clock."""
    stamp = pd.Timestamp(text)
    return (stamp.tz_localize(timezone) if utc and stamp.tz is None else stamp).as_unit("ns").value
