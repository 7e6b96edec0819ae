"""Lines that stay at the foot of a terminal while all other output scrolls above them.

Jobs print from processes of their own, so nothing here can know where the cursor is. A scroll
region, which the terminal itself keeps, works whoever writes.
"""

import os
import sys
from typing import TextIO

from milvaion_worker.cli.output.terminal import encodable

_SAVE_CURSOR, _RESTORE_CURSOR = "\x1b7", "\x1b8"
_WRAP_OFF, _WRAP_ON = "\x1b[?7l", "\x1b[?7h"
_SCROLL_ALL, _ERASE_BELOW, _ERASE_LINE = "\x1b[r", "\x1b[J", "\x1b[2K"
_DOWN_OR_SCROLL = "\x1bD"
_FEWEST_ROWS = 6


class StatusArea:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._height = self._rows = 0

    @property
    def is_possible(self) -> bool:
        # A console on Windows prints the codes as text, unless a program has switched them on.
        takes_codes = sys.platform != "win32" and os.environ.get("TERM", "dumb") != "dumb"
        return takes_codes and self._size().lines >= _FEWEST_ROWS

    def show(self, lines: list[str]) -> None:
        """`lines` hold no control characters. Without any, the terminal is left as it was found."""
        if not (lines or self._height):
            return
        columns, rows = self._size()
        if len(lines) > (most := rows // 3):
            lines = [*lines[: most - 1], f"and {len(lines) - most + 1} more"] if most else []
        codes = self._lay_out(len(lines), rows) + _SAVE_CURSOR + _WRAP_OFF
        for row, line in enumerate(lines, start=rows - len(lines) + 1):
            codes += f"\x1b[{row};1H{_ERASE_LINE}{encodable(line, self._stream)[:columns]}"
        # One write, so that no other output comes while the cursor is away.
        self._stream.write(codes + _WRAP_ON + _RESTORE_CURSOR)
        self._stream.flush()

    def _lay_out(self, height: int, rows: int) -> str:
        if (height, rows) == (self._height, self._rows):
            return ""
        self._height, self._rows = height, rows
        codes = _SAVE_CURSOR + _SCROLL_ALL + _RESTORE_CURSOR + _ERASE_BELOW
        if height:
            codes += f"{_DOWN_OR_SCROLL * height}\x1b[{height}A"  # Makes room below the cursor.
            codes += f"{_SAVE_CURSOR}\x1b[1;{rows - height}r{_RESTORE_CURSOR}"
        return codes

    def _size(self) -> os.terminal_size:
        try:
            return os.get_terminal_size(self._stream.fileno())
        except (OSError, ValueError):  # It is no terminal.
            return os.terminal_size((0, 0))
