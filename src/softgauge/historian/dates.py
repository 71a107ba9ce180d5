"""Cells as dates and clock times, in the spellings of many systems and languages.

A cell is split at its clock time. Dates and clock times repeat down a column, so each different one is parsed
only once. Whether 04/03/2024 is in March or April is left open here, for `days` to settle.
"""

import contextlib
import datetime as dt
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from softgauge.core.arrays import Bools, Floats, Ints
from softgauge.core.text import plain_text
from softgauge.core.times import DAY, HOUR, MINUTE, NO_TIME, SECOND
from softgauge.historian.numerals import as_floats
from softgauge.historian.table import Column, text_cells

_YEARS = range(1899, 2151)
"""Wide enough for a stray zero in any system, and narrow enough that differences fit 64 bits."""
_FIRST_DAY, _LAST_DAY = ((year - 1970) * 365.2425 for year in (_YEARS.start, _YEARS.stop))
_EXCEL_1970, _EXCEL_2100 = 25569, 73051
"""Excel's serial numbers for the first days of these years."""
EARLIEST_EPOCH_S, _LATEST_EPOCH_S = 3e8, 4.2e9
"""From 1979 to 2103. Seconds, ms, µs and ns since 1970 do not overlap within this range."""
NOON = 12 * HOUR

_CLOCK = (
    r"^(?P<before>|.*?[^0-9:])(?P<clock>[0-9]{1,2}:[0-9]{1,2}(?::[0-9]{1,2})?)"
    r"(?:[.,:](?P<fraction>[0-9]+))?(?P<after>.*)$"
)
_CLOCK_REWRITES = {
    r"^([0-9]{8})[T _-]?([0-9]{2})([0-9]{2})([0-9]{2})": r"\1 \2:\3:\4",  # 20240314T150700
    r"^(.{6,}[T _])([0-9]{1,2})[.-]([0-9]{2})[.-]([0-9]{2})": r"\1\2:\3:\4",  # 14/03/24 15.07.00
    r"^(.{6,}[T _])([0-9]{1,2})\.([0-9]{2})$": r"\1\2:\3",  # 14/03/24 15.07
    r"(^|[ 日])([0-9]{1,2})[hH时時]([0-9]{2})分?$": r"\1\2:\3",  # 15h07
    r"(?i)^(|[0-9]+[-/. ]\w+[-/. ][0-9]+[T _])([0-9]{1,2})([0-5][0-9]) ?(?:h|hrs?)?$": r"\1\2:\3",  # 1507 hrs
    r"^([0-9]{1,2})[.;]([0-5][0-9])$": r"\1:\2",  # 15.07
    r"(^| )([0-9]{1,2}) ?([aApP]\.?[mM]\.?)$": r"\1\2:00 \3",  # 3 PM
}
"""These give colons to clock times that are written without."""
_RANGE_END = (
    r"[0-9]{1,2}[:hH][0-9]{2}(?::[0-9]{2})?(?: ?[aApP][mM])?|[0-9]{1,2} ?[aApP][mM]"
    r"|[0-2][0-9](?:00|15|29|30|45|59)"
)
_RANGE = (
    rf"^(?P<date>|.*[ T])(?P<start>{_RANGE_END}) ?(?:[-–—~/]|to) ?"
    rf"(?P<end_date>|[0-9]{{1,4}}[-/.]\w+[-/.][0-9]{{1,4}}[ T])(?P<end>{_RANGE_END})$"
)
"""Such as `06:00-08:00`, which after a date may also be a time with its offset."""

_MONTH_NAMES = (
    "january januar jänner janvier enero janeiro январь января",
    "february februar février febrero fevereiro февраль февраля",
    "march märz mrz mars marzo março март марта",
    "april avril abril апрель апреля",
    "may mai mayo maio май мая",
    "june juni juin junio junho июнь июня",
    "july juli juillet julio julho июль июля",
    "august août agosto август августа",
    "september septembre septiembre setembro сентябрь сентября",
    "october oktober octobre octubre outubro октябрь октября",
    "november novembre noviembre novembro ноябрь ноября",
    "december dezember décembre diciembre dezembro декабрь декабря",
)
MONTHS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"
}
"""A month's number by its name, or by its first three letters or more. The French `jui` would be two."""
_FILLER = (
    r"\b(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|de|of|at|uhr|hrs?|h|г)\b|(?<=\d)(?:st|nd|rd|th|t)\b|[年月日]"
)
"""Weekdays, and the small words and signs between a date's fields."""
_AM_PM = re.compile(
    r"(?<![a-z])(?:a\.? ?m\b\.?)|上午|午前|오전|(?P<pm>(?<![a-z])p\.? ?m\b\.?|下午|午後|오후)"
)
OFFSET = r"(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?"
"""An offset from UTC, such as `+02:00`."""
_OFFSET_AFTER_CLOCK = rf"\s*(?:(?:z|utc|gmt)\b|(?:utc|gmt)?\s*{OFFSET}(?!\d))(?![+-]\d)"
ZONE_NAME = (
    r"\b(?:[a-z]{1,3}[sd]t|[cew]et|[cew]at|msk|mes?z|wi(?:b|ta?)|(?:ar|bo|br|cl|co|hk|my|pe|ph|pk|sg)t)\b"
)
"""The abbreviation of a time zone, in lower case."""
_LONGEST = 80
"""No date and time takes more characters."""


class Date(NamedTuple):
    """What the text around a clock time says. The first three are days since 1970, or None for no date."""

    day_first: int | None = None
    month_first: int | None = None
    year_first: int | None = None
    """Only for three fields of two digits."""
    order_is_open: bool = False
    """Whether the spelling leaves the order of day and month to convention."""
    afternoon: bool | None = None
    offset_s: int | None = None


class DayOrders(NamedTuple):
    """A column's days since 1970 under each order of the fields, [rows], NaN where that gives no date."""

    day_first: Floats
    month_first: Floats
    year_first: Floats
    is_open: Bools
    """The cells whose spelling leaves the order open, as a spreadsheet's true dates do not."""

    def days(self, day_first: bool) -> Floats:
        """The days under one of the two usual orders."""
        return self.day_first if day_first else self.month_first


@dataclass(frozen=True)
class Stamps:
    """A column's times as written. All arrays are [rows], with NaN where a cell does not give that part."""

    days: Floats
    """Since 1970. They are read day first until their order is settled."""
    clock_ns: Floats
    """Since midnight."""
    offset_s: Floats | float = np.nan
    """From UTC."""
    orders: DayOrders | None = None
    """If any cell leaves the order of day and month open."""
    lengths: Ints | None = None
    """If the cells are ranges of times, their lengths in ns. The times are then their starts."""

    def at(self, rows: Ints) -> "Stamps":
        """The times in these rows."""
        return Stamps(
            self.days[rows],
            self.clock_ns[rows],
            np.broadcast_to(self.offset_s, self.days.shape)[rows],
            self.orders and DayOrders._make(part[rows] for part in self.orders),
            None if self.lengths is None else self.lengths[rows],
        )

    def nanoseconds(self) -> Ints:
        """The times since 1970 on the clock as written, with `NO_TIME` for a row without a date."""
        known = (self.days >= _FIRST_DAY) & (self.days <= _LAST_DAY)
        days = np.where(known, self.days, 0).astype(np.int64)
        return np.where(known, days * DAY + whole_numbers(self.clock_ns), NO_TIME)

    @property
    def dated(self) -> bool:
        """Whether any cell gives a date."""
        return bool(self.orders) or not np.isnan(self.days).all()


def whole_numbers(values: Floats) -> Ints:
    """The values as integers, with 0 for NaN."""
    return np.nan_to_num(values).astype(np.int64)


def newest_first(times: Ints | Floats) -> bool:
    """Whether the times fall more often than they rise."""
    return bool(np.sign(np.diff(times)).sum() < 0)


def is_time(cell: str) -> bool:
    """Whether a cell is a date, a clock time or both."""
    if len(cell) > _LONGEST or re.fullmatch(r"\d+\.\d+", cell):  # Only among clock times is 7.30 one.
        return False
    if not re.search(r"\d\D+\d|\d ?[aApP]\.?[mM]|^[0-2]\d{3} ?[hH]", cell):
        return False
    cell = plain_text(cell)
    span = re.match(_RANGE, cell)
    if span:
        return bool(parse_date(span["date"]))
    for pattern, rewrite in _CLOCK_REWRITES.items():
        cell = cell if ":" in cell else re.sub(pattern, rewrite, cell)
    clock = re.match(_CLOCK, cell)
    return bool(parse_date(clock["before"], clock["after"]) if clock else parse_date(cell))


def resembles_date(cell: str) -> bool:
    """Whether a cell seems to be a date, though perhaps not one that can be read: `D-13/3/25`, `Sep 24`."""
    if len(cell) > _LONGEST:
        return False
    cell = plain_text(cell).casefold()
    date_or_clock = r"\d[-/.]\w+[-/.]\d|\d ?[月년]|\d:\d\d"
    part_of_year = r"(19|20)\d\d[-/ _]?[wq]\d\d?|(19|20)\d\d[-/]\d{1,3}|[wq]\d\d?[-/ ]\d{2,4}|\d\d?/\d{1,4}"
    if re.search(f"{date_or_clock}|^({part_of_year})$", cell):
        return True
    fields = re.findall(r"\d+|[^\W\d_]+", cell)
    has_month = len(fields) <= 3 and sum(field in MONTHS for field in fields) == 1
    return has_month and any(field.isdecimal() and len(field) != 3 for field in fields)


@lru_cache(1000)
def parse_date(before: str, after: str = "") -> Date | None:
    """The date in the text before and after a clock time: empty if there is none, and None for other text."""
    if len(before) + len(after) > _LONGEST:
        return None
    before, after = (plain_text(text).casefold().replace("−", "-") for text in (before, after))
    am_pm = _AM_PM.search(f"{before} {after}")
    before, after = (_AM_PM.sub(" ", text) for text in (before, after))
    offset_s = None
    offset = re.match(_OFFSET_AFTER_CLOCK, after)
    if offset:
        offset_s = offset_seconds(offset)
        after = re.sub(r"\[.*\]|\(.*\)|\butc\b", "", after[offset.end() :])  # `+01:00[Europe/Berlin]`
        if abs(offset_s) > 14 * 3600:  # No zone is farther from UTC.
            return None
    fields = date_fields(f"{before} {re.sub(ZONE_NAME, ' ', after)}")
    date = _date_of(fields) if fields else Date()
    afternoon = bool(am_pm["pm"]) if am_pm else None
    return date._replace(afternoon=afternoon, offset_s=offset_s) if date else None


def date_fields(text: str) -> list[str]:
    """The numbers and words of a date in lower case, without weekdays and words such as `of`."""
    return re.findall(r"\d+|[^\W\d_]+", re.sub(_FILLER, " ", text))


def offset_seconds(match: re.Match[str]) -> int:
    """The offset in a match of a pattern that holds `OFFSET`; 0 for a plain UTC."""
    size_s = int(match["hours"] or 0) * 3600 + int(match["minutes"] or 0) * 60
    return -size_s if match["sign"] == "-" else size_s


def _date_of(fields: list[str]) -> Date | None:
    """The date in three fields, of which one may be a month's name; or in one field such as 20240314."""
    packed = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", " ".join(fields))
    fields = list(packed.groups()) if packed else fields
    numbers = [field for field in fields if field.isdecimal()]
    if len(fields) != 3 or len(numbers) < 2:
        return None
    if len(numbers) == 2:
        month = max(MONTHS.get(field, 0) for field in fields)
        year, day = numbers if len(numbers[0]) == 4 else reversed(numbers)
        days = _days_since_1970(year, month, day)
    else:
        first, second, third = numbers
        days = _days_since_1970(first, second, third)
        if len(first) != 4:
            orders = _days_since_1970(third, second, first), _days_since_1970(third, first, second)
            return None if orders == (None, None) else Date(*orders, year_first=days, order_is_open=True)
    return None if days is None else Date(days, days)


def _days_since_1970(year: str, month: int | str, day: str) -> int | None:
    full_year = int(year)
    if len(year) == 2:
        full_year += 2000 if full_year < 69 else 1900  # As POSIX has it.
    with contextlib.suppress(ValueError, OverflowError):
        if full_year in _YEARS:
            return (dt.date(full_year, int(month), int(day)) - dt.date(1970, 1, 1)).days
    return None


def read_stamps(column: Column) -> Stamps:
    """The times in a column of timestamps or text."""
    if pa.types.is_timestamp(column.cells.type):
        return stamps_of_timestamps(column.cells.to_pandas())
    if re.fullmatch(r"\d{4}-\d\d-\d\d[T ][\d:.]+", "".join(column.sample(1))):
        with contextlib.suppress(pa.ArrowInvalid):  # Arrow reads plain ISO times several times as fast.
            return stamps_of_timestamps(column.cells.cast(pa.timestamp("ns")).to_pandas())
    # A long table repeats each time for every tag, so each different cell is read once.
    encoded = column.cells.dictionary_encode(null_encoding="encode").combine_chunks()
    distinct = Column(pa.chunked_array([encoded.dictionary]))
    return (_stamps_of_ranges(distinct) or _stamps_of_text(distinct)).at(encoded.indices.to_numpy())


def stamps_of_timestamps(times: pd.Series) -> Stamps:
    """The times in a pandas series, which may have a zone."""
    wall = times.dt.tz_localize(None).to_numpy()
    midnight = wall.astype("datetime64[D]")
    days = (midnight - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    clock_ns = (wall - midnight) / np.timedelta64(1, "ns")
    if not times.dt.tz:
        return Stamps(days, clock_ns, np.nan)
    return Stamps(days, clock_ns, (wall - times.dt.tz_convert(None).to_numpy()) / np.timedelta64(1, "s"))


def stamps_of_numbers(values: Floats) -> Stamps | None:
    """yyyymmdd[hhmmss], Excel serials, WinCC's millionths of those, or Unix epochs. Their size tells."""
    median = np.nanmedian(values)
    if 1.97e7 < median < 2.1e7 or 1.97e13 < median < 2.1e13:
        return _stamps_of_text(Column(text_cells([f"{value:.0f}" for value in values])))
    for per_day in (1, 1e6):
        if _EXCEL_1970 <= median / per_day < _EXCEL_2100:
            return _stamps_of_serials(values / per_day)
    for per_second in (1, 1e3, 1e6, 1e9):
        if EARLIEST_EPOCH_S <= median / per_second < _LATEST_EPOCH_S:
            days, rest = np.divmod(values, 86400 * per_second)
            return Stamps(days, np.round(rest / per_second * 1e6) * 1e3, offset_s=0)
    return None


def _stamps_of_serials(serials: Floats) -> Stamps:
    days, fractions = np.divmod(serials, 1)
    return Stamps(days - _EXCEL_1970, day_fractions_ns(fractions))


def day_fractions_ns(fractions: Floats) -> Floats:
    """Fractions of a day in ns, rounded to the coarsest step that the decimals written allow.

    So 0.62986, which is 15:06:59.9, becomes 15:07.
    """
    for decimals in range(5, 11):
        if not (np.abs(np.round(fractions, decimals) - fractions) >= 2e-11).any():  # A serial's precision.
            break
    tolerance_ns = max(0.51 * DAY / 10**decimals, 1e6)  # Half the last decimal, but at least 1 ms.
    exact = fractions * DAY
    for step in (MINUTE, SECOND, 1e8, 1e7, 1e6):
        rounded = np.round(exact / step) * step
        if not (np.abs(rounded - exact) > tolerance_ns).any():
            break
    return rounded


def _stamps_of_ranges(column: Column) -> Stamps | None:
    """The starts and lengths of ranges such as `06:00-08:00`. None if the text has none.

    After a date, `-08:00` may also be an offset from UTC. That has at most two values, for summer and winter.
    """
    if not column.matches(_RANGE).any():
        return None
    date, start, end_date, end = map(Column, pc.extract_regex(column.cells, _RANGE).flatten())
    has_end_date = end_date.matches(".")
    is_iso = column.matches(r"T[0-9:]+-|:[0-9]{2}:[0-9]{2} ?-[0-9]{2}:[0-9]{2}$").any()
    only_start_moves = date.has_digits.any() and start.distinct_count > end.distinct_count
    if end.distinct_count <= 2 and not has_end_date.any() and (is_iso or only_start_moves):
        return None
    starts = pc.binary_join_element_wise(date.cells, start.cells, "")
    first = _stamps_of_text(Column(pc.coalesce(starts, column.cells)))
    last = _stamps_of_text(Column(pc.binary_join_element_wise(end_date.cells, end.cells, "")))
    days = np.abs(last.days - first.days)
    if first.orders and last.orders:  # The wrong order makes months of days.
        days = np.fmin(days, np.abs(last.orders.month_first - first.orders.month_first))
    clock_change = last.clock_ns - first.clock_ns
    lengths = np.where(has_end_date, days * DAY + clock_change, (clock_change - 1) % DAY + 1)
    return replace(first, lengths=whole_numbers(lengths))


def _stamps_of_text(column: Column) -> Stamps:
    """The times in cells that each hold a date, a clock time or both."""
    text = column.cells
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = text_cells(column.map(plain_text))
    for pattern, rewrite in _CLOCK_REWRITES.items():
        has_colon = pc.match_substring(text, ":")
        if pc.all(has_colon, min_count=0).as_py():
            break
        text = pc.if_else(has_colon, text, pc.replace_substring_regex(text, pattern, rewrite))
    before, clock, fraction, after = pc.extract_regex(text, _CLOCK).flatten()
    # In a cell without a clock time, all the text is before it.
    around = Column(pc.binary_join_element_wise(pc.coalesce(before, text), after.fill_null(""), "|"))
    no_date = (None,) * len(Date._fields)
    dates = around.map(lambda cell: parse_date(*cell.rsplit("|", 1)) or no_date, no_date, float)
    day_first, month_first, year_first, order_is_open, afternoon, offset_s = dates.T

    clock_ns = Column(clock).map(_clock_ns, np.nan)
    clock_ns[(afternoon == 1) & (clock_ns < NOON)] += NOON
    clock_ns[(afternoon == 0) & (clock_ns >= NOON) & (clock_ns < NOON + HOUR)] -= NOON
    clock_ns += Column(fraction).map(lambda digits: int(digits[:9].ljust(9, "0")), 0)
    unreadable = np.isinf(clock_ns) | np.isnan(order_is_open)
    for part in day_first, month_first, year_first, order_is_open, clock_ns:
        part[unreadable] = np.nan

    # Cells of a sheet that lost their date format.
    is_serial = column.matches(r"^[2-6][0-9]{4}([.,][0-9]+)?$|^[0-9]{6,}e-[0-9]+$")
    serials = _stamps_of_serials(as_floats(column.keep(is_serial).cells, ","))
    day_first[is_serial] = month_first[is_serial] = serials.days
    clock_ns[is_serial] = serials.clock_ns

    orders = DayOrders(day_first, month_first, year_first, order_is_open == 1)
    return Stamps(day_first, clock_ns, offset_s, orders if orders.is_open.any() else None)


def _clock_ns(clock: str) -> float:
    """`15:07` or `15:07:00` in ns since midnight, or infinity if there is no such time. 24:00 is one."""
    hour, minute, second = (*map(int, clock.split(":")), 0)[:3]
    total = hour * HOUR + minute * MINUTE + second * SECOND
    return total if total <= DAY and minute < 60 and second <= 60 else np.inf
