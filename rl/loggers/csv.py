"""`metrics.csv`: a row for each step at which something was logged, and a column for each tag."""

import csv
import io
import logging
from pathlib import Path

from rl.files import put_aside, write_atomically, writing
from rl.loggers.base import Logger
from rl.loggers.tensorboard import read_scalars

Row = dict[str, str]

_log = logging.getLogger(__name__)


def in_csv(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def read_metrics(path: Path, last_step: int) -> tuple[list[str], dict[int, Row]]:
    """Return the columns, and the rows by step. Raises `ValueError` if the file is not as a run writes it.

    If it ends within a line or before `last_step`, the rest comes from the TensorBoard events beside it.
    """
    text = path.read_text("utf-8-sig", "replace") if path.exists() else "step\n"
    columns, rows = _parse(text)
    end = max(rows, default=0)
    if end >= last_step and text.endswith("\n"):
        return columns, rows
    last_column = columns[-1]
    for step, scalars in read_scalars(path.parent).items():
        if step < end:
            continue
        logged = _cells(scalars, step)
        own = {name: cell for name, cell in rows.get(step, {}).items() if cell}
        # The events have less precision, so a cell is replaced only if it may have lost digits.
        if not text.endswith("\n") and len(own.get(last_column, "")) < len(logged.get(last_column, "")):
            own.pop(last_column, None)
        rows[step] = logged | own
        columns += [name for name in logged if name not in columns]
    return columns, rows


def _parse(text: str) -> tuple[list[str], dict[int, Row]]:
    reader = csv.DictReader(io.StringIO(text))
    try:
        rows, columns = list(reader), list(reader.fieldnames or ())
    except csv.Error as error:
        raise ValueError(error) from error
    if "\n" not in text or columns[:1] != ["step"] or any(None in row for row in rows):
        raise ValueError("It has other columns than a run writes.")
    if not text.endswith("\n") and None in rows[-1].values():  # Half a line, whose step may be half a number.
        rows.pop()
    return columns, {int(row["step"]): row for row in rows}


def _cells(scalars: dict[str, float], step: int) -> Row:
    return {"step": str(step)} | {str(in_csv(tag)): f"{value:.7g}" for tag, value in scalars.items()}


class CsvLogger(Logger):
    """Continues the file from `step`, and drops what an earlier process logged after that."""

    def __init__(self, path: Path, *, step: int, is_resumed: bool) -> None:
        self._path = path
        self._last_row: Row = {}
        self._size = self._last_offset = 0  # In bytes: of the file as it was left, and of where its last row begins.
        with writing():
            if path.exists() and not is_resumed:
                self._put_aside()
            self._columns, rows = self._read(step)
            self._rewrite([row for each, row in rows.items() if each <= step])
        if self._last_step < step:
            _log.warning("%s has no rows after step %d, up to step %d.", path, self._last_step, step)

    @property
    def _last_step(self) -> int:
        return int(self._last_row.get("step", 0))

    def add_scalars(self, scalars: dict[str, float], step: int) -> None:
        cells = _cells(scalars, step)
        with writing():
            was_altered = not self._path.exists() or self._path.stat().st_size != self._size
            if was_altered or cells.keys() - self._columns or step < self._last_step:
                columns, rows = self._read(self._last_step)
                self._columns = list(dict.fromkeys([*columns, *cells]))
                rows[step] = rows.get(step, {}) | cells
                self._rewrite([rows[each] for each in sorted(rows)])
                return
            # Otherwise append a row, or write the last one again with more cells.
            if self._last_row.get("step") != cells["step"]:
                self._last_row, self._last_offset = {}, self._size
            self._last_row |= cells
            with self._path.open("r+b") as file:
                file.seek(self._last_offset)
                file.write(self._encode([self._last_row]))
                self._size = file.truncate()

    def _read(self, last_step: int) -> tuple[list[str], dict[int, Row]]:
        try:
            return read_metrics(self._path, last_step)
        except ValueError:
            self._put_aside()
            return read_metrics(self._path, last_step)

    def _put_aside(self) -> None:
        kept = put_aside(self._path)
        _log.warning("%s is not as this run wrote it, so it is written anew. The old one is %s.", self._path, kept)

    def _rewrite(self, rows: list[Row]) -> None:
        content = self._encode([{name: name for name in self._columns}, *rows])
        self._last_row = rows[-1] if rows else {}
        self._size = len(content)
        self._last_offset = self._size - len(self._encode(rows[-1:]))
        write_atomically(self._path, content)

    def _encode(self, rows: list[Row]) -> bytes:
        text = io.StringIO()
        csv.DictWriter(text, self._columns, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()
