"""`metrics.csv`: a row for each step at which something was logged, and a column for each tag."""

import csv
import io
import logging
from pathlib import Path

from rl.files import put_aside, write_atomically, writing
from rl.loggers.base import Logger

Row = dict[str, str]

_log = logging.getLogger(__name__)


def in_csv(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def read_metrics(path: Path) -> tuple[list[str], dict[int, Row]]:
    """Return the columns, and the rows by step. Raises `ValueError` if the file is not as a run writes it."""
    text = path.read_text("utf-8-sig", "replace") if path.exists() else "step\n"
    reader = csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1]))  # A kill can leave half a line.
    rows, columns = list(reader), list(reader.fieldnames or ())
    if columns[:1] != ["step"] or any(None in row for row in rows):
        raise ValueError(f"{path} has other columns than a run writes.")
    return columns, {int(row["step"]): row for row in rows}


class CsvLogger(Logger):
    """Continues the file from `step`, and drops what an earlier process logged after that."""

    def __init__(self, path: Path, *, step: int, is_resumed: bool) -> None:
        self._path = path
        self._last_row: Row = {}
        with writing():
            if path.exists() and not is_resumed:
                self._put_aside()
            self._columns, rows = self._read()
            self._rewrite([row for each, row in rows.items() if each <= step])

    def add_scalars(self, scalars: dict[str, float], step: int) -> None:
        cells = {"step": str(step)} | {str(in_csv(tag)): f"{value:.7g}" for tag, value in scalars.items()}
        new_columns = [name for name in cells if name not in self._columns]
        with writing():
            if new_columns or step < int(self._last_row.get("step", 0)):
                self._columns += new_columns
                _, rows = self._read()
                rows[step] = rows.get(step, {}) | cells
                self._rewrite([rows[each] for each in sorted(rows)])
                return
            # Otherwise append a row, or write the last one again with more cells.
            if self._last_row.get("step") != cells["step"]:
                self._last_row, self._last_offset = {}, self._path.stat().st_size
            self._last_row |= cells
            with self._path.open("r+b") as file:
                file.seek(self._last_offset)
                file.write(self._encode([self._last_row]))
                file.truncate()

    def _read(self) -> tuple[list[str], dict[int, Row]]:
        try:
            return read_metrics(self._path)
        except ValueError:
            self._put_aside()
            return ["step"], {}

    def _put_aside(self) -> None:
        kept = put_aside(self._path)
        _log.warning("%s is not as this run wrote it, so it begins anew. The old one is %s.", self._path, kept)

    def _rewrite(self, rows: list[Row]) -> None:
        content = self._encode([{name: name for name in self._columns}, *rows])
        self._last_row = rows[-1] if rows else {}
        self._last_offset = len(content) - len(self._encode(rows[-1:]))
        write_atomically(self._path, content)

    def _encode(self, rows: list[Row]) -> bytes:
        text = io.StringIO()
        csv.DictWriter(text, self._columns, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()
