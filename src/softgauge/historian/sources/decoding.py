"""A text file as blocks of whole lines in UTF-8, so that a large one is never in memory all at once."""

import codecs
import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO

import chardet
import numpy as np

from softgauge.core.errors import Place, Question, UserError
from softgauge.historian.marks import our_header, unmarked
from softgauge.historian.tables import limits
from softgauge.historian.tables.table import Reading

_UNICODE = ("utf-8", "utf-8-sig", "utf-16")
_CODE_PAGES = ("cp1252", "cp1251", "cp932", "gb18030")
_OTHER_FORMATS = (b"%PDF", b"<?xml", b"<!DOC", b"<html", b"{", b"[{")
_BLOCK = 1 << 22
_TAIL = 4000


@dataclass(frozen=True)
class Text:
    file: BinaryIO
    place: str
    stored: int
    """The file's length when it was opened. A logger may be adding to it."""
    encoding: str = "utf-8"
    ours: bool = False
    """It is CSV that softgauge wrote, whose marks for bad readings are spelled out as `inf`."""
    on_change: bool = False
    size: int = 0
    line_feeds: int = 0
    tail: bytes = b""
    """These three are of the text as `blocks` gives it."""

    def blocks(self, start: int = 0, end: int | None = None) -> Iterator[memoryview]:
        """The blocks between these byte positions of the UTF-8 text."""
        place = 0
        for block in self._blocks():
            if own := memoryview(block)[max(0, start - place) : None if end is None else max(0, end - place)]:
                yield own
            place += len(block)

    def lines(self) -> Iterator[str]:
        for block in self._blocks():
            for line in io.TextIOWrapper(io.BytesIO(block), encoding="utf-8", newline=""):
                self._check_length(len(line))
                yield line

    def _stored(self) -> Iterator[bytes]:
        for place in range(0, self.stored, _BLOCK):
            self.file.seek(place)
            yield self.file.read(min(_BLOCK, self.stored - place))

    def _blocks(self) -> Iterator[bytes]:
        rest = b""
        for decoded in codecs.iterdecode(self._stored(), self.encoding):
            more = decoded.replace("\ufeff", "").encode()
            cut = more.rfind(b"\n") + 1 or more.rfind(b"\r", 0, -1) + 1
            if cut:
                block, rest = rest + memoryview(more)[:cut], b""
                yield unmarked(block) if self.ours else block
            rest += more[cut:]
            self._check_length(len(rest) // 4)  # The most bytes in a character.
        if rest:
            yield unmarked(rest) if self.ours else rest

    def _check_length(self, characters: int) -> None:
        if characters > limits.MAX_LINE_CHARS:
            raise UserError(
                f"{self.place} has a line over the limit of {limits.MAX_LINE_CHARS:,} characters. "
                "Export a table with a row for each time."
            )


def open_text(file: BinaryIO, place: str, reading: Reading) -> Text:
    text = Text(file, place, file.seek(0, io.SEEK_END))
    text = replace(text, encoding=reading.given.encoding or _detected(text, reading.hints.encoding))
    try:
        ours, on_change = our_header(_start(text))
        return _measured(replace(text, ours=ours, on_change=on_change))
    except ValueError:
        raise Question(
            f"{place} is not text in {text.encoding}. "
            "Give its code page with `encoding=`, or save it as CSV in UTF-8.",
            Place(place),
            {each: {"encoding": each} for each in _CODE_PAGES},
        ) from None


def _detected(text: Text, saved: str | None) -> str:
    """A code page that was saved with a sensor takes the place of the usual ones."""
    candidates = (*_UNICODE, *([saved] if saved and "utf" not in saved.lower() else _CODE_PAGES))
    blocks = itertools.filterfalse(bytes.isascii, text._stored())
    lines = (line for block in blocks for line in block.splitlines(keepends=True) if not line.isascii())
    probe = b"".join(itertools.islice(lines, 2000))
    found = chardet.detect(probe, include_encodings=candidates, no_match_encoding=candidates[-1])
    return found["encoding"] or "utf-8"


def _start(text: Text) -> bytes:
    start = next(text._blocks(), b"")
    if start.count(b"\0", 0, 400) > 40 or start.startswith(_OTHER_FORMATS):
        raise UserError(
            f"{text.place} is not a table of text, a workbook or Parquet. Save it as CSV or xlsx; "
            "if it is UTF-16 text, pass `encoding=utf-16-le`."
        )
    return start


def _measured(text: Text) -> Text:
    size, line_feeds, tail = 0, 0, b""
    for block in text._blocks():
        size, tail = size + len(block), (tail + block[-_TAIL:])[-_TAIL:]
        line_feeds += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
    return replace(text, size=size, line_feeds=line_feeds, tail=tail)
