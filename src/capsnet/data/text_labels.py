"""From labels written as text to a task and its targets."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from unicodedata import normalize

import numpy as np

from capsnet.data.targets import (
    FEW_CLASSES,
    Namer,
    Targets,
    array_targets,
    classes,
    infer_task,
    natural_order,
)
from capsnet.errors import CapsnetError
from capsnet.options.data import TaskName

_FLAGS = {"false": "0", "no": "0", "true": "1", "yes": "1"}
_NUMBER = re.compile(r"[+\-\N{MINUS SIGN}]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_THOUSANDS = re.compile(r"\D?[1-9][0-9]{0,2},[0-9]{3}")
_CODE = re.compile(r"0[0-9]+")
_FAILED_NUMBER = re.compile(r"nan|-?inf|#N/A|#[A-Z/0]+[!?]", re.IGNORECASE)
_LIST_MARKS = "|;,"
_QUOTED = "'[^']*'|\"[^\"]*\""
_PYTHON_LIST = re.compile(rf"\[(({_QUOTED})(, ?({_QUOTED}))*)?\]")


def text_targets(
    columns: Mapping[str, Sequence[str]],
    task: TaskName | None,
    where: Namer,
    decimal_comma: bool = False,
) -> Targets:
    """Targets from columns of cells. `decimal_comma` says that "1,5" is likely a number."""
    if len(columns) == 1:
        (cells,) = columns.values()
        task = task or _infer(cells, where, decimal_comma)
        if task == "multi-label":
            return _label_sets(_listed(cells, where))
        _require_filled(cells, where)
        if task == "single-label":
            return classes(cells)
    else:
        columns = {title: [_FLAGS.get(c.lower(), c) for c in cs] for title, cs in columns.items()}
    y = np.stack([_numbers(cells, where) for cells in columns.values()], 1)
    return array_targets(y, task, where, list(columns))


def is_flag(cell: str) -> bool:
    """Whether a cell says yes or no."""
    if _NUMBER.fullmatch(cell):
        return _value(cell) in (0, 1)
    return cell.lower() in _FLAGS


def plain_spelling(cell: str) -> str:
    """The same for cells that differ only as typing and spreadsheets make them differ."""
    return re.sub(r"(?<=[0-9])\.0+$", "", " ".join(normalize("NFKC", cell).split()).casefold())


def _value(number: str) -> float:
    return float(number.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def _infer(cells: Sequence[str], where: Namer, decimal_comma: bool) -> TaskName:
    counts = Counter(cells)
    pieces = Counter(piece.strip() for cell in counts for piece in set(cell.split(";")) if piece)
    marked = any("|" in cell for cell in counts) or any(count > 1 for count in pieces.values())
    if marked or all(map(_PYTHON_LIST.fullmatch, counts)):
        _refuse_lookalikes(_listed(cells, where), where, "multi-label")
        return "multi-label"
    _require_filled(cells, where)

    def unsure(cell: str, doubt: str, other: TaskName) -> CapsnetError:
        return CapsnetError(
            f"The label {cell!r} on {where(cells.index(cell))} {doubt}. Correct it, or pass "
            f"--task single-label or --task {other}."
        )

    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    if not decimal_comma and (comma := next((cell for cell in numbers if "," in cell), None)):
        raise unsure(comma, "could be a number or a list (--task multi-label)", "regression")
    if 2 * len(numbers) > len(cells) and not any(map(_CODE.fullmatch, counts)):
        rows = [row for row, cell in enumerate(cells) if _NUMBER.fullmatch(cell)]
        if infer_task(_numbers(numbers, lambda i: where(rows[i]))[:, None]) == "regression":
            return "regression"
        if failed := next(filter(_FAILED_NUMBER.fullmatch, counts), None):
            raise unsure(failed, "looks like a missing value", "regression")

    for cell in counts:
        if ";" in cell or ("," in cell and any(p.strip() in counts for p in cell.split(","))):
            raise unsure(cell, "could be one class or a list of labels", "multi-label")
    _refuse_lookalikes(([cell] for cell in cells), where, "single-label")
    if len(counts) > max(FEW_CLASSES, len(cells) / 2):
        rarest = min(counts, key=counts.__getitem__)
        doubt = f"is one of {len(counts):,} different labels in {len(cells):,} rows"
        raise unsure(rarest, doubt, "regression")
    return "single-label"


def _refuse_lookalikes(rows: Iterable[Sequence[str]], where: Namer, task: TaskName) -> None:
    first_rows: dict[str, int] = {}
    for row, labels in enumerate(rows):
        for label in labels:
            first_rows.setdefault(label, row)
    spellings: dict[str, str] = {}
    for label, row in first_rows.items():
        # Single letters differ by case in good faith.
        plain = label if len(label) == 1 and label.isalpha() else plain_spelling(label)
        if (other := spellings.setdefault(plain, label)) != label:
            raise CapsnetError(
                f"The labels {other!r} and {label!r} ({where(row)}) look like one class. "
                f"Spell them alike, or pass --task {task} to keep them apart."
            )


def _require_filled(cells: Sequence[str], where: Namer) -> None:
    if "" in cells:
        raise CapsnetError(
            f"Expected a label on {where(cells.index(''))}, got an empty cell. Fill it in or "
            "remove the row. If a sample may have no label, pass --task multi-label."
        )


def _numbers(cells: Sequence[str], where: Namer) -> np.ndarray:
    for row, cell in enumerate(cells):
        if not _NUMBER.fullmatch(cell):
            raise CapsnetError(
                f"Expected a number on {where(row)}, got {cell!r}. Write a plain number, with no "
                "unit or thousands separator, or remove the row."
            )
    commas = [cell for cell in cells if "," in cell]
    if commas and (all(map(_THOUSANDS.fullmatch, commas)) or any("." in cell for cell in cells)):
        raise CapsnetError(
            f"The comma in {commas[0]!r} on {where(cells.index(commas[0]))} could mark decimals "
            "or thousands. Write the numbers with a decimal point and no thousands separator."
        )
    return np.array([_value(cell) for cell in cells])


def _listed(cells: Sequence[str], where: Namer) -> list[list[str]]:
    """The labels that each cell lists."""
    if all(map(_PYTHON_LIST.fullmatch, cells)):  # as pandas saves a column of lists
        return [[label[1:-1] for label in re.findall(_QUOTED, cell)] for cell in cells]
    mark = next((mark for mark in _LIST_MARKS if any(mark in cell for cell in cells)), "|")
    rows = [list(filter(None, map(str.strip, cell.split(mark)))) for cell in cells]
    known = set().union(*rows)
    for label in sorted(known):
        pieces = {piece.strip() for piece in re.split(f"[{_LIST_MARKS}]", label)}
        if len(pieces) > 1 and pieces <= known:
            row = next(row for row, labels in enumerate(rows) if label in labels)
            raise CapsnetError(
                f"Expected labels joined by {mark!r} in every row, got {label!r} on {where(row)}. "
                "Use one mark throughout."
            )
    return rows


def _label_sets(sets: list[list[str]]) -> Targets:
    labels = sorted(set().union(*sets), key=natural_order)
    index = {label: position for position, label in enumerate(labels)}
    y = np.zeros((len(sets), len(labels)), np.float32)
    for row, present in enumerate(sets):
        y[row, [index[label] for label in present]] = 1
    return Targets("multi-label", y, labels)
