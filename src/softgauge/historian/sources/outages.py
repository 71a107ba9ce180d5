"""Words such as `I/O Timeout` among a measurement's numbers, which need not make the whole column text.

As text it would read the same, but take several times the time and memory.
"""

import re
from functools import lru_cache

import numpy as np

from softgauge.core.signals import BAD, Floats
from softgauge.historian.sources.header import Header, Kind
from softgauge.historian.tables import words
from softgauge.historian.tables.quality import MOST_CODES
from softgauge.historian.tables.table import Reading


def words_matter(header: Header, reading: Reading) -> bool:
    """Whether a `Bad` among numbers may be a state, a name or a quality, or be quoted as a lab result is."""
    has_states = bool(reading.given.states or reading.hints.states)
    has_marks = bool(reading.either.tag_column or reading.either.quality_column)
    has_marks |= any(words.key(name) in words.QUALITY for name in header.names)
    return has_states or has_marks or reading.borrowed or Kind.TIME not in header.kinds


@lru_cache(1000)
def value_of(cell: str) -> float | None:
    """Of a word that can only mean no entry or a bad reading. Others may be numbers, states or names."""
    if re.search(r"\d", cell) or words.switch_value(cell) is not None or not words.is_state(cell):
        return None
    return np.nan if words.is_blank(cell) else BAD


def may_be_codes(values: Floats) -> bool:
    """A few numbers with `Bad` among them may be a quality column, whose words matter."""
    values = values[np.isfinite(values)]
    return len(np.unique(values[:: 1 + len(values) // 10_000])) <= MOST_CODES
