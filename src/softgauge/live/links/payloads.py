"""Finding a tag's value in an MQTT message, with its quality and its time stamp.

Gateways have no common layout, so fields are known by their usual names, in any case and punctuation.
"""

import datetime as dt
import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from softgauge.core.quality_codes import ALSO_TAGS, code_of, flag_key, marks_bad
from softgauge.core.text import fold_word

_MOST_JSON_BYTES = 1_000_000
_MOST_TEXT_BYTES = 100
_VALUE_FIELDS = ("value", "v", "val", "body")
_NAME_FIELDS = ("id", "tagname", "tag", "name", "nodeid", "displayname")
"""Those that say which tag an item of a list is about."""
_WRAPPER_FIELDS = ("values", "metrics", "messages", "payload")
"""Those that hold the tags, and that a path may leave out."""
_STAMP_FIELDS = ("sourcetimestamp", "t", "ts", "timestamp", "time", "servertimestamp")
"""The best first."""
_SHORT_QUALITY_FIELDS = {"status": "statuscode", "sts": "statuscode", "q": "quality", "qc": "quality"}
"""What these mean beside a value. Elsewhere they may be a pump's state or a flow."""
_YEAR_2000_S = 946_684_800
_YEAR_2100_S = 4_102_444_800


class TagValue(NamedTuple):
    """What a message says of one tag."""

    value: object
    """None if it is null, unreadable or marked as bad."""
    stamp: dt.datetime | None = None
    bad_field: str | None = None
    """The field that marks it as bad."""


class _JsonObject:
    """An object in a message, with what it says about all that it holds."""

    def __init__(self, content: dict[str, Any], good: Collection[object]) -> None:
        self.fields = {fold_word(name): value for name, value in content.items()}
        self.value_field = next((name for name in _VALUE_FIELDS if name in self.fields), None)
        # Away from a value, `t` may be a temperature.
        stamps = (self.fields.get(name) for name in _STAMP_FIELDS if self.value_field or name != "t")
        self.stamp = next(filter(None, map(parse_stamp, stamps)), None)
        self.bad_fields = [
            name
            for name, value in self.fields.items()
            if self._marks_bad(name, value) and not _is_listed(value, good)
        ]

    def _marks_bad(self, name: str, value: object) -> bool:
        if self.value_field:
            return marks_bad(_SHORT_QUALITY_FIELDS.get(name, name), value)
        return marks_bad(name, value) and (name not in ALSO_TAGS or code_of(value) != 0)


class Payload:
    """A message's content: JSON, or else short text. `good` has further codes and words that mean good."""

    def __init__(self, payload: bytes, good: Collection[object] = ()) -> None:
        self._good = good
        self._indexed: dict[int, Any] = {}
        """By `id`, each object and list that was looked over. One message may hold thousands of tags."""
        try:
            self._content = json.loads(payload) if len(payload) <= _MOST_JSON_BYTES else None
        except (ValueError, RecursionError):
            is_short = len(payload) <= _MOST_TEXT_BYTES
            self._content = payload.decode(errors="replace").strip() if is_short else None

    def find(self, path: str) -> TagValue | None:
        """The value at a dotted path, whose keys may hold dots too. None if the message is about others."""
        with suppress(RecursionError):
            if not path or isinstance(self._content, dict | list):
                return self._find(self._content, path, None)
        return TagValue(None)

    def _find(self, content: object, path: str, stamp: dt.datetime | None) -> TagValue | None:
        """`stamp` is that of the nearest object around `content` that has one."""
        if isinstance(content, dict):
            return self._find_in_object(content, path, stamp)
        if isinstance(content, list) and path:
            named, unnamed = self._index(content)
            items = [(named[name], rest) for name, rest in _splits(path) if name in named]
            items += [(item, path) for item in reversed(unnamed)]
            return next(filter(None, (self._find(item, rest, stamp) for item, rest in items)), None)
        return None if path and content is not None else TagValue(content, stamp)

    def _find_in_object(
        self, content: dict[str, Any], path: str, stamp: dt.datetime | None
    ) -> TagValue | None:
        part: _JsonObject = self._index(content)
        stamp = part.stamp or stamp
        # Each way on is a field's name, its content, and the rest of the path.
        ways = [(fold_word(name), content[name], rest) for name, rest in _splits(path) if name in content]
        if path:
            ways += [(name, part.fields[name], path) for name in _WRAPPER_FIELDS if name in part.fields]
        elif part.value_field:
            ways = [(part.value_field, part.fields[part.value_field], "")]
        for name, inner, rest in ways:
            tag_value = self._find(inner, rest, stamp)
            if tag_value:
                bad_field = next((field for field in part.bad_fields if field != name), None)
                return TagValue(None, tag_value.stamp, bad_field) if bad_field else tag_value
        # A message that has only a bad quality speaks for all that its topic carries.
        if not path or (part.bad_fields and part.fields.keys() <= {*part.bad_fields, *_STAMP_FIELDS}):
            return TagValue(None, stamp, *part.bad_fields[:1])
        return None

    def _index(self, content: dict[str, Any] | list[Any]) -> Any:
        if id(content) not in self._indexed:
            index = _by_name(content) if isinstance(content, list) else _JsonObject(content, self._good)
            self._indexed[id(content)] = index
        return self._indexed[id(content)]


def _by_name(items: list[Any]) -> tuple[dict[str, Any], list[Any]]:
    """A list's objects by name, and those with none. Of a tag's several changes, the last is the newest."""
    named: dict[str, Any] = {}
    unnamed = []
    for item in items:
        if isinstance(item, dict):
            names = [str(value) for field, value in item.items() if fold_word(field) in _NAME_FIELDS]
            named |= dict.fromkeys(names, item)
            if not names:
                unnamed.append(item)
    return named, unnamed


def _splits(path: str) -> list[tuple[str, str]]:
    """Each first key that the path may have, the longest first, with the rest."""
    parts = path.split(".")
    return [(".".join(parts[:cut]), ".".join(parts[cut:])) for cut in range(len(parts), 0, -1) if path]


def _is_listed(status: object, listed: Collection[object]) -> bool:
    """Whether a code, in any notation, or a word, in any case, is listed. For an object, any of its parts."""
    if isinstance(status, dict):
        return any(_is_listed(part, listed) for part in status.values())
    return flag_key(status) in map(flag_key, listed)


def parse_stamp(stamp: Any) -> dt.datetime | None:
    """A time from ISO text, or from a count since 1970. None if it is neither.

    From the year 2000 to 2100, a count's size shows whether it is of seconds, milli-, micro- or nanoseconds.
    """
    if isinstance(stamp, dt.datetime):
        return stamp
    with suppress(ValueError, TypeError, OverflowError):
        for seconds in (float(stamp) / 1000**power for power in range(4)):
            if _YEAR_2000_S <= seconds < _YEAR_2100_S:
                return dt.datetime.fromtimestamp(seconds, dt.UTC)
        return None
    with suppress(ValueError, AttributeError, TypeError):
        return dt.datetime.fromisoformat(stamp.strip())
    return None
