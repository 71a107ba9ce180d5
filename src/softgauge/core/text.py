"""Counts and lists in sentences, and the form in which headings and words are looked up."""

import re
import unicodedata
from collections.abc import Sequence


def plain_text(text: str) -> str:
    """The text with full-width and other compatibility characters replaced by their ordinary forms."""
    return unicodedata.normalize("NFKC", text)


def fold_word(text: str) -> str:
    """Only the letters and digits, in lower case, so that `Available At` equals `available_at`."""
    return re.sub(r"[\W_]+", "", plain_text(text).casefold())


def counted(count: int, noun: str, plural: str = "") -> str:
    """A number with its noun, as in `1 row` or `1,200 rows`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Sequence[str], most: int = 12) -> str:
    """The first `most` items with commas between them, and the number of the others."""
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
