"""A text file as blocks of whole lines in UTF-8, so that a large one is never in memory all at once."""

import codecs
import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np

from softgauge.core.errors import Place, Question, UserError
from softgauge.historian.marks import our_header, unmarked
from softgauge.historian.tables import limits
from softgauge.historian.tables.table import Reading

_UNICODE = ("utf-8", "utf-8-sig", "utf-16")
_CODE_PAGES = ("cp1252", "cp1251", "cp932", "gb18030")
_LIKE_ASCII = {"ascii", "utf-8", "utf-8-sig", *_CODE_PAGES}
_OTHER_FORMATS = (b"%PDF", b"<?xml", b"<!DOC", b"<html", b"{", b"[{")
_BLOCK = 1 << 22
_PIECE = 1 << 18
"""It stays in the processor's cache, and needs no fresh memory, which would cost more than reading it."""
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
        """The blocks between these byte positions of the UTF-8 text. Each is written over by the next."""
        place, used, block = 0, 0, memoryview(b"")
        for piece in self._pieces():
            own = memoryview(piece)[max(0, start - place) : None if end is None else max(0, end - place)]
            place += len(piece)
            if used + len(own) > len(block):
                yield from [block[:used]] if used else ()
                used = 0
            if len(own) > len(block):
                block = np.empty(max(_BLOCK, len(own)), np.uint8).data
            if own:
                block[used : used + len(own)], used = own, used + len(own)
        yield from [block[:used]] if used else ()

    def lines(self) -> Iterator[str]:
        for piece in self._pieces():
            for line in io.TextIOWrapper(io.BytesIO(piece), encoding="utf-8", newline=""):
                self._check_length(len(line))
                yield line

    def _stored(self, size: int) -> Iterator[bytes]:
        for place in range(0, self.stored, size):
            self.file.seek(place)
            yield self.file.read(min(size, self.stored - place))

    def _in_utf8(self) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(self.encoding)()
        like_ascii = codecs.lookup(self.encoding).name in _LIKE_ASCII
        for stored in self._stored(_PIECE):
            if like_ascii and stored.isascii() and not decoder.getstate()[0]:
                yield stored
            else:
                yield decoder.decode(stored).replace("\ufeff", "").encode()
        yield decoder.decode(b"", final=True).encode()

    def _pieces(self) -> Iterator[bytes]:
        """Of whole lines."""
        rest = b""
        for more in self._in_utf8():
            cut = more.rfind(b"\n") + 1 or more.rfind(b"\r", 0, -1) + 1
            if cut:
                piece, rest = rest + memoryview(more)[:cut], b""
                yield unmarked(piece) if self.ours else piece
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
    blocks = itertools.filterfalse(bytes.isascii, text._stored(_BLOCK))
    lines = (line for block in blocks for line in block.splitlines(keepends=True) if not line.isascii())
    if not (probe := b"".join(itertools.islice(lines, 2000))):
        return "utf-8"
    import chardet

    found = chardet.detect(probe, include_encodings=candidates, no_match_encoding=candidates[-1])
    return found["encoding"] or "utf-8"


def _start(text: Text) -> bytes:
    start = next(text._pieces(), b"")
    if start.count(b"\0", 0, 400) > 40 or start.startswith(_OTHER_FORMATS):
        raise UserError(
            f"{text.place} is not a table of text, a workbook or Parquet. Save it as CSV or xlsx; "
            "if it is UTF-16 text, pass `encoding=utf-16-le`."
        )
    return start


def _measured(text: Text) -> Text:
    size, line_feeds, tail = 0, 0, b""
    for piece in text._pieces():
        size, tail = size + len(piece), (tail + piece[-_TAIL:])[-_TAIL:]
        line_feeds += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n")))
    return replace(text, size=size, line_feeds=line_feeds, tail=tail)
