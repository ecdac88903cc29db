"""Keeping users' text from acting as commands where it is shown."""

import csv
import io
import re
from collections.abc import Iterable

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")


def printable(text: str) -> str:
    """`text` with terminal control codes spelled out. Line ends and tabs stay."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def spreadsheet_safe(cell: object) -> str:
    """`cell` as CSV text, after an apostrophe if a spreadsheet would run it as a formula."""
    text = str(cell)
    start = text.strip()
    is_formula = len(start) > 1 and start[0] in "=+-@" and not _NUMBER.fullmatch(start)
    return f"'{text}" if is_formula else text


def csv_line(cells: Iterable[object]) -> str:
    """One row of CSV that runs no formula, with its line feed."""
    line = io.StringIO()
    # The writer quotes a carriage return only if its own line end has one.
    csv.writer(line, lineterminator="\r\n").writerow(map(spreadsheet_safe, cells))
    return line.getvalue().removesuffix("\r\n") + "\n"


def align(table: list[list[str]]) -> str:
    """Rows of cells as columns, with a rule under the first."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [table[0], ["-" * width for width in widths], *table[1:]]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
