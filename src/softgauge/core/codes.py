"""Numbers that are not measurements: the codes for a bad reading, and the numbers that stand for states.

A control system writes a code, such as -9999, where it has no reading.

A text tag holds states, such as ore types or RUNNING, STOPPED and FLUSHING. A block holds only numbers, so
each state has one. It follows from the state's name alone, so it is the same in every file and on every link.
It may be compared, and is never calculated with.
"""

import hashlib
import re
from collections.abc import Collection

import numpy as np

from softgauge.core.arrays import Bools, Floats, forward_fill
from softgauge.core.samples import BAD, fold_tag

LARGEST = 1e29
"""A number of this size or more means that there is no value."""
_NINES = np.array([9999.0, 9999.9, 9999.99, 99999.0, 99999.9, 999999.0, 9999999.0, 999999999.0])
_CODES = np.sort([*_NINES, *-_NINES, -999.0, -999.25, -999.9, -32768.0, -32767.0, 32767.0, 65535.0])
"""Rows of nines, and the limits of 16-bit integers."""
_SMALLEST_CODE = np.abs(_CODES).min()
_NEAR_CODE = 0.1
"""A code is a true reading if the reading before it was within this share of it."""

MOST_STATES = 50
"""A text column with more distinct values than this holds comments, not states."""
_ON = "running run on true open opened yes active started ein marcha encendido ligado 运行 开 вкл 1"
_OFF = "stopped stop off false closed close no inactive aus parado apagado desligado 停止 关 выкл 0"
SWITCH_WORDS = dict.fromkeys(_ON.split(), 1.0) | dict.fromkeys(_OFF.split(), 0.0)
"""The states that are 1 and 0, so that a tag means the same whether or not a file has its other states."""
NO_STATE = re.compile(
    r"^#|^[?*]+$|^[+-]?inf(inity)?$|^bad($|_| (input|quality|data|value))|\b(timeout|timed out|invalid"
    r"|no (good )?(data|result|sample|value)|not connect(ed)?|(scan|intf) (off|shut)|(over|under) ?range"
    r"|pt created|configure|arc off-?line|tag not found|(comm|calc) fail(ed|ure)?)\b",
    re.IGNORECASE,
)
"""Words that historians write in place of a reading, and that no plant uses for a state."""
_LOWEST_STATE = 2.0**64
_INTEGER = re.compile(r"-?\d+")


def is_code(value: float) -> bool:
    """Whether a reading is a code, judged without the readings before it."""
    return abs(value) >= LARGEST or value in _CODES


def without_codes(values: Floats, before: Floats | float = np.nan) -> Floats:
    """The readings [rows, tags] with `BAD` for each code. `before` [tags] has the previous readings.

    A tag that really swings as far as a code, such as a draught in Pa, keeps the number.
    """
    size = np.abs(values)
    coded = size >= _SMALLEST_CODE
    large = values[coded]
    coded[coded] = _CODES.take(_CODES.searchsorted(large), mode="clip") == large
    if coded.any():
        previous = forward_fill(values, (size < LARGEST) & ~coded, before)
        coded &= ~(np.abs(previous - values) < _NEAR_CODE * size)
    coded |= size >= LARGEST
    return np.where(coded, BAD, values) if coded.any() else values  # A large export is not copied in vain.


def state_number(name: str) -> float:
    """The number of a state: 1 or 0 for a switch's word, `BAD` for an error's, and otherwise a hash.

    The hash is one of 2^28 numbers, all far larger than any reading, below `LARGEST`, and exact in float32.
    """
    name = fold_tag(name)
    if not name or NO_STATE.search(name):
        return BAD
    if name in SWITCH_WORDS:
        return SWITCH_WORDS[name]
    digest = int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:4])
    exponent = digest >> 27  # The top 5 bits.
    mantissa = 1 + digest / 2**23 % 1  # The low 23 bits, which are all that a float32 has.
    return _LOWEST_STATE * 2.0**exponent * mantissa


def is_named_state(values: Floats) -> Bools:
    """Whether each value stands for a state other than on and off."""
    return (values >= _LOWEST_STATE) & (values < LARGEST)


def state_of(value: object, known: Collection[str]) -> float:
    """The state number of a live value, for a tag with these `known` states. Any text is a state.

    An integer is a state only if the tag's states were integers: a controller's 1 need not mean RUNNING.
    """
    text = f"{value:.15g}" if isinstance(value, float) else str(value)
    if _INTEGER.fullmatch(text.strip()):
        return state_number(text) if any(map(_INTEGER.fullmatch, known)) else BAD
    return state_number(text) if isinstance(value, str | bool) else BAD
