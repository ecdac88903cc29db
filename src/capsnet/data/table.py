"""The text of a manifest, as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from capsnet.data import limits
from capsnet.data.wording import quoted, reading, some
from capsnet.errors import CapsnetError

_SEPARATORS = ",;\t|"
_TITLE_LINES = 20


@dataclass(frozen=True)
class Table:
    """Cells as text, without the spaces around them."""

    path: Path
    separator: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]

    def find(self, names: Sequence[str]) -> str | None:
        """The column that has the earliest of `names`, whatever its case and spacing."""
        for name in names:
            found = [title for title in self.header if column_key(title) == column_key(name)]
            if len(found) > 1:
                raise CapsnetError(
                    f"{quoted(self.path)} has the columns {some(found)}. Rename or remove one."
                )
            if found:
                return found[0]
        return None

    def column(self, title: str) -> list[str]:
        position = self.header.index(title)
        return [row[position] for row in self.rows]

    def where(self, row: int) -> str:
        return f"line {self.lines[row]} of {quoted(self.path)}"


def read_table(path: Path, key_names: Sequence[str]) -> Table:
    """The rows under the first line that has a column with one of `key_names`."""
    name = quoted(path)
    limits.require_within(
        path.stat().st_size, limits.MAX_MANIFEST_BYTES, "bytes", name, "Use a part of it."
    )
    with reading(name, "UTF-8 text", 'Save it as "CSV UTF-8".'):
        text = io.StringIO(path.read_text(encoding="utf-8-sig") + "\n")
    keys, top = {column_key(key) for key in key_names}, []
    for number, line in enumerate(islice(text, _TITLE_LINES), 1):
        top.append(line.strip()[:80])
        with reading(name, "a table"):
            splits = {mark: next(csv.reader([line], delimiter=mark), []) for mark in _SEPARATORS}
        marks = [mark for mark, cells in splits.items() if keys & set(map(column_key, cells))]
        if marks:
            separator = max(marks, key=lambda mark: len(splits[mark]))
            header = [title.strip() for title in splits[separator]]
            numbered = list(_rows(text, separator, len(header), number, name))
            if not numbered:
                raise CapsnetError(f"Expected rows under the header of {name}, got none.")
            lines, rows = map(list, zip(*numbered, strict=True))
            return Table(path, separator, header, rows, lines)
    raise CapsnetError(
        f"Expected a header with a {key_names[0]!r} column in {name}, but the file begins "
        f"{next(filter(None, top), '')!r}. Start it with a line such as 'path,label'. "
        "Save a table of numbers as .npz, with the arrays x and y."
    )


def _rows(
    text: io.StringIO, separator: str, width: int, before: int, name: str
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    start, end = before + 1, len(text.getvalue())
    with reading(name, "a table", "Check its quotes."):
        for cells in reader:
            # A quote that is never closed would otherwise swallow the rows after it.
            if cells and cells[-1].endswith("\n") and text.tell() == end:
                raise CapsnetError(f"A quote on line {start} of {name} is never closed. Close it.")
            cells = [cell.strip() for cell in cells]
            if any(cells[width:]):
                raise CapsnetError(
                    f"Expected {width} cells on line {start} of {name}, got {len(cells)}: "
                    f"{some(cells)}. Put quotes around a cell that holds {separator!r}."
                )
            if any(cells):
                yield start, cells[:width] + [""] * (width - len(cells))
            start = before + reader.line_num + 1


def column_key(title: str) -> str:
    """The same for titles that differ only in case and spacing."""
    return re.sub(r"[\s_\"#-]", "", title).casefold()
