"""`metrics.csv`: a row for each step at which something was logged, and a column for each tag."""

import csv
import io
import logging
from collections.abc import Iterable
from pathlib import Path

from rl.files import put_aside, write_atomically, writing
from rl.loggers.base import Logger

_log = logging.getLogger(__name__)


def in_csv(cell: object) -> object:
    """A spreadsheet takes a cell that begins so for a formula, and shows one with an apostrophe as text."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


class CsvLogger(Logger):
    """Carries the file on from `step`, and drops what an earlier process logged after that."""

    def __init__(self, path: Path, *, step: int, is_resumed: bool) -> None:
        self._path = path
        # The last row is written again if its step logs more.
        self._last: dict[str, str] = {}
        self._last_begins = 0
        with writing():
            if path.exists() and not is_resumed:
                self._put_aside()
            self._columns, rows = self._read()
            self._rewrite([row for row in rows if int(row["step"]) <= step])

    def add_scalars(self, scalars: dict[str, float], step: int) -> None:
        cells = {"step": str(step)} | {str(in_csv(tag)): f"{value:.7g}" for tag, value in scalars.items()}
        with writing():
            if new := [name for name in cells if name not in self._columns]:
                _, rows = self._read()
                self._columns += new
                self._rewrite(rows)
            if step < int(self._last.get("step", 0)):  # An evaluation that has ended while training went on.
                by_step = {int(row["step"]): row for row in self._read()[1]}
                by_step[step] = by_step.get(step, {}) | cells
                self._rewrite([by_step[each] for each in sorted(by_step)])
                return
            if self._last.get("step") != cells["step"]:
                self._last, self._last_begins = {}, self._path.stat().st_size
            self._last |= cells
            with self._path.open("r+b") as file:
                file.seek(self._last_begins)
                file.write(self._lines([self._last]))
                file.truncate()

    def _read(self) -> tuple[list[str], list[dict[str, str]]]:
        text = self._path.read_text("utf-8-sig", "replace") if self._path.exists() else "step\n"
        # A kill can leave half a line.
        reader = csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1]))
        rows, columns = list(reader), list(reader.fieldnames or ())
        if columns[:1] == ["step"] and all(row["step"].isdecimal() and None not in row for row in rows):
            return columns, rows
        self._put_aside()
        return ["step"], []

    def _put_aside(self) -> None:
        kept = put_aside(self._path)
        _log.warning("%s is not as this run wrote it, so it begins anew. The old one is %s.", self._path, kept)

    def _rewrite(self, rows: list[dict[str, str]]) -> None:
        self._last = rows[-1] if rows else {}
        content = self._lines([dict(zip(self._columns, self._columns, strict=True)), *rows])
        self._last_begins = len(content) - len(self._lines(rows[-1:]))
        write_atomically(self._path, content)

    def _lines(self, rows: Iterable[dict[str, str]]) -> bytes:
        text = io.StringIO()
        csv.DictWriter(text, self._columns, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()
