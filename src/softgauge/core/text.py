"""Counts and lists in sentences, and the form in which headings and words are looked up."""

import re
import unicodedata
from collections.abc import Sequence


def plain(text: str) -> str:
    """Full-width and other compatibility characters as their ordinary selves."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text)


def key(name: str) -> str:
    """Only the letters and digits, so that `Available At` is `available_at`."""
    return re.sub(r"[\W_]+", "", plain(name).casefold())


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Sequence[str], most: int = 12) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
