"""Sizes past which a source is refused instead of filling the memory."""

from softgauge.core.errors import UserError

MAX_BYTES = 4 * 10**9
MAX_CELLS = 500_000_000
"""As float64, these take 4 GB too."""
MAX_SHEET_CELLS = 100_000_000
MAX_TAGS = 20_000
MAX_LINE_CHARS = 2_000_000

MAX_SWELLING = 200
"""How many times larger data may become as it is unpacked or pivoted, once it is past `ALWAYS_FITS`."""
ALWAYS_FITS = 100_000_000
"""Bytes or cells."""

_REMEDY = "Export fewer tags, a shorter stretch or a longer period."


def check_bytes(place: str, size: int, packed: int | None = None) -> None:
    """Refuse a file that is too large. `packed` is its size before it was unpacked."""
    if size > MAX_BYTES:
        raise UserError(
            f"the file holds over {MAX_BYTES / 1e9:g} GB, which is the limit.", _REMEDY, place=place
        )
    if packed is not None and size > max(ALWAYS_FITS, MAX_SWELLING * packed):
        raise UserError(
            f"the file unpacks to over {MAX_SWELLING} times its size, which is the limit.",
            "If it really is plant data, unpack it or save it as CSV.",
            place=place,
        )


def check_cells(place: str, rows: int, columns: int, entries: int | None = None) -> None:
    """Refuse a table that is too large. `entries` is the number of filled cells, if that may be far fewer."""
    shape = f"{rows:,} rows by {columns:,} columns"
    if columns > MAX_TAGS:
        raise UserError(
            f"{columns:,} columns or tags are over the limit of {MAX_TAGS:,}.", _REMEDY, place=place
        )
    if rows * columns > MAX_CELLS:
        raise UserError(f"{shape} are over the limit of {MAX_CELLS:,} cells.", _REMEDY, place=place)
    if entries is not None and rows * columns > max(ALWAYS_FITS, MAX_SWELLING * entries):
        raise UserError(
            f"{shape} would hold only {entries:,} entries, under the limit of 1 in {MAX_SWELLING}.",
            "Export fewer tags, or have the historian sample them all at one period.",
            place=place,
        )
