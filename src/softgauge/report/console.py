"""Plain output for a terminal or a pipe, in which users' text stays text."""

import re
from collections.abc import Container, Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_WIDEST_HEADING = 12
_RULED = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)


class Printer:
    def __init__(self) -> None:
        self._console = Console(highlight=False)

    def line(self, text: str = "", style: str = "") -> None:
        """Wrapped for a terminal only: a script gets each sentence on one line."""
        self._console.print(self._text(text, style), soft_wrap=not self._console.is_terminal)

    def table(
        self,
        header: Sequence[str],
        rows: Iterable[Sequence[str]],
        words: Container[int] = (0,),
        bold: Container[int] = (),
    ) -> None:
        """The columns in `words` are set left and wrap. The others are numbers, and keep their width."""
        rows = list(rows)
        table = Table(box=_RULED, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
        for place, name in enumerate(header):
            if place in words:
                table.add_column(self._text(name), overflow="fold")
            else:
                width = max([min(len(name), _WIDEST_HEADING), *(len(row[place]) for row in rows)])
                table.add_column(self._text(name), justify="right", overflow="fold", width=width)
        for place, row in enumerate(rows):
            table.add_row(*map(self._text, row), style="bold" if place in bold else None)
        self._console.print(table)

    def _text(self, text: str, style: str = "") -> Text:
        """Without control codes, and with escapes for what the console's code page lacks."""
        encoding = self._console.encoding
        return Text(_CONTROL.sub(" ", text).encode(encoding, "backslashreplace").decode(encoding), style)
