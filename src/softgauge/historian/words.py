"""The words that historians, labs and spreadsheets put in headers and cells.

The sets of names, and the patterns that match a column's key, are spelled as `fold_word` spells them.
"""

import math
import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from softgauge.core.codes import NO_STATE, SWITCH_WORDS
from softgauge.core.errors import UserError
from softgauge.core.quality_codes import SCHEMES
from softgauge.core.samples import BAD, fold_tag, same_unit
from softgauge.core.text import fold_word, plain_text

PADDING = " \t\r\n\0\x1a\xa0\u200b\u202f\u3000\ufeff"
"""The invisible characters that are trimmed from a cell."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


TIME_NAMES = _words(
    "time times date dates datetime timestamp timestamps stamp tstamp timestring epoch unix "
    "unixtime iptrendtime sourcetimestamp sampled zeit datum uhrzeit zeitstempel zeitpunkt fecha "
    "hora fechahora datahora tiempo heure horodatage temps tijd tid 时间 日期 时刻 "
    "时间戳 日期时间 采样时间 時間 日時 "
    "時刻 日付 время дата"
)
_TIME_QUALIFIERS = _words(
    "and at of utc gmt local sample sampling elapsed excel serial s sec seconds ms us ns min h "
    "hr hrs hours hhmm hh mm 24 24h 24hr clock day taken collected log reading"
)
TAG_NAMES = _words(
    "tag tags tagname tagid tagindex tagpath varname variable name point pointname item itemid "
    "signal sensor sensorid channel parameter metric attribute nodeid analyte test component "
    "variablenname field valueid valuename varid pointid sensorname measurand messstelle etiqueta "
    "位号 标签 测点 变量名 тег параметр"
)
"""Names of the column that says which tag a row of a long table is about."""
VALUE_NAMES = _words(
    "value values varvalue val valuey tagvalue reading result pv wert messwert valor valeur "
    "realvalue intvalue floatvalue doublevalue boolvalue numericvalue stringvalue textvalue "
    "vvalue variantvalue valueint valuefloat valuestring iptrendvalue ipinputvalue 值 値 数值 结果 "
    "значение"
)
QUALITY_NAMES = frozenset(SCHEMES)
ASSET_NAMES = _words(
    "asset assetid assetname equipment equipmentid device deviceid devicename machine machineid "
    "element host station stationid site location meter meterid measurement"
)
"""Beside a tag column or in its place, these say whose reading a row holds."""
EXTRA_NAMES = _words(
    "marker flags substituted annotated datevalue resolution wwresolution min minimum max maximum "
    "count stddev"
)
"""What historians write beside a value, without changing its meaning."""
UNIT_NAMES = _words(
    "unit units unitsabbreviation uom engunit engunits engineeringunits einheit unidad unidade "
    "unité 单位 ед едизм"
)
COUNTER_NAMES = _words(
    "no nr n id index idx row number sample sampleid sampleno samplenumber labid labno unnamed0"
)
SHIFT_NAME = "(work)?(shift|schicht|turno|guardia|poste|班次?|смена)(name|no|number|id)?"
REMARK_NAME = "comment|remark|notes?$|descr|message|operator|analyst|shift|crew|bemerk|kommentar|observa|备注"

_NO_ENTRY = _words("nan na null none nat")
BAD_WORD = re.compile(
    NO_STATE.pattern
    + r"|\b(bad|fail(ed|ure)?|error|err|fault|shutdown|out of serv(ice)?|off-?line|unit down)\b",
    re.IGNORECASE,
)
"""A word that means a bad reading among numbers. In a text tag, some are states, such as Fault."""
FORMULA = r"^'*\s*[=+\-@]|^'*[\t\r]"
"""Text that a spreadsheet would run as a formula."""

_AGGREGATE = (
    r"(grand |sub)?(totals?|sum|summe|gesamt|average|ave?g?|mean|mittelwert|promedio|median|min(imum)?"
    r"|max(imum)?|count|std\.? ?(dev)?|[合小]计|平均值?|итого|[mwy]td)($|[ :.])"
)
STARTS_WITH_TOTAL = f"^{_AGGREGATE}"
"""The label of a row of totals or statistics, such as `Average`."""
HAS_TOTAL = f"(^|[ 班日月]){_AGGREGATE}"
"""The same anywhere in a label, as in `Day shift average`."""

_BASE_UNIT = (
    r"%|‰|°\s?[cf]?|deg\s?[cf]?|[kmμ]?(?:a|v|w|wh|va|var|pa|g|l|m|s|n|nm|hz|bar)|[cd]m|n?m\^?[23]|ft3?|in|k|c"
    r"|t|h|hr|d|min|sec|rpm|amps?|psi[ag]?|bar[ag]|[dw]?tp[hd]|gp[mlt]|lpm|pp[mb]|ph|sg|ntu|cp|lbs?|gal|pct"
    r"|percent|tonnes?|solids|wt|w/w|mmh2o|mmhg|r|кг|т|ч|м3|а|гц|квт|кпа"
)
_UNIT = re.compile(rf"(?i)(?:{_BASE_UNIT})(?:(?:[ /·]|(?<=%)|(?=%))(?:{_BASE_UNIT})){{0,3}}")
"""Up to four base units, as in `m3/h` or `wt% solids`."""


def split_words(name: str) -> list[str]:
    """The words of a name in lower case: `PumpTime (s)` has `pump`, `time` and `s`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain_text(name))
    return re.findall(r"[^\W_]+", spaced.casefold())


def mentions_time(name: str) -> bool:
    """Whether a name could be that of a time. `ts` counts, though it may also be total solids."""
    return fold_word(name) == "ts" or not TIME_NAMES.isdisjoint([fold_word(name), *split_words(name)])


def is_time_name(name: str) -> bool:
    """True for `Time (s)`, but not for a tag such as `Residence time`."""
    only_time_words = set(split_words(name)) <= TIME_NAMES | _TIME_QUALIFIERS
    return fold_word(name) in TIME_NAMES or (only_time_words and mentions_time(name))


def is_event_time_name(name: str) -> bool:
    """True for `Time of max` or `Last calibrated`, which say something about a reading and time no row."""
    event = r"(time)?(max|min)(imum)?|peak|t?m[xn]|highest|lowest|last|calibrat\w*"
    return any(re.fullmatch(event, word) for word in split_words(name))


def tidy_name(name: str) -> str:
    """A name on one line, with single spaces and composed accents."""
    return " ".join(unicodedata.normalize("NFC", name).strip(PADDING).split())


def without_value_suffix(name: str) -> str:
    """`Flow` from `Flow ValueY`, as a trend export heads it."""
    return re.sub(r"(?i)(?<=\S)[ ._-]+(ValueY|Value|Y value)$", "", name)


def escape_formula(text: str) -> str:
    """Text for a CSV cell, with an apostrophe in front if a spreadsheet would run it."""
    return "'" + text if re.search(FORMULA, text) else text


def unescape_formula(cell: str) -> str:
    """The inverse of `escape_formula`."""
    return cell.removeprefix("'") if re.search(FORMULA, cell) else cell


def fits_wildcard(text: str, pattern: str) -> bool:
    """Whether a text fits a pattern in which `*` is any text. Case and stray spaces do not count."""
    return fnmatchcase(fold_tag(text), re.sub(r"[?\[]", r"[\g<0>]", fold_tag(pattern)))


def is_unit(text: str) -> bool:
    """Whether a text is an engineering unit."""
    return bool(_UNIT.fullmatch(plain_text(text)))


def split_unit(name: str) -> tuple[str, str | None]:
    """`Flow (m3/h)` as `Flow` and `m3/h`. A name without a unit in brackets stays whole."""
    match = re.fullmatch(r"(.{0,200}?)\s*[(\[]([^()\[\]]{1,20})[)\]]", name)
    return (match[1], match[2]) if match and is_unit(match[2].strip()) else (name, None)


def single_unit(units: Iterable[str | None], tag: str, place: str) -> str | None:
    """The unit of a tag that is given in several places, or None if none gives one. Two are refused."""
    given = [unit for unit in units if unit]
    for unit in given:
        if not same_unit(unit, given[0]):
            raise UserError(
                f"{tag!r} is given both in {given[0]} and in {unit}.", "Convert it to one unit.", place=place
            )
    return given[0] if given else None


def is_target(name: str, target: str) -> bool:
    """Whether a lab's column or test has the target's name, whatever its case, underscores and unit."""
    stem, _, last_word = name.rpartition(" ")
    if len(last_word) > 1 and is_unit(last_word) and fold_word(stem) == fold_word(target):
        return True
    stem, unit = split_unit(name)
    target_stem, target_unit = split_unit(target)
    units_agree = not unit or not target_unit or same_unit(unit, target_unit)
    return fold_word(stem) == fold_word(target_stem) and units_agree


def is_blank(cell: str) -> bool:
    """Whether a cell says that there is no entry: `n/a`, `NULL`, a dash. Excel's `#N/A` is an error."""
    return not cell.startswith("#") and (fold_word(cell) in _NO_ENTRY or not cell.strip("-–—. "))


@lru_cache(1000)
def outage_value(cell: str) -> float | None:
    """NaN for a word that can only mean no entry, `BAD` for one such as `I/O Timeout`, and otherwise None."""
    if is_blank(cell):
        return math.nan
    return BAD if NO_STATE.search(cell) else None


def switch_value(cell: str) -> float | None:
    """1 for a word such as `Running`, 0 for one such as `Stopped`, and otherwise None."""
    return SWITCH_WORDS.get(fold_word(cell))


def stands_for_number(cell: str) -> bool:
    """Whether a word is one that a column of numbers may hold: no entry, on or off, or a bad reading."""
    return is_blank(cell) or switch_value(cell) is not None or bool(BAD_WORD.search(cell))
