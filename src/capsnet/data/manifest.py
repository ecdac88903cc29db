"""A CSV or TSV file that lists samples with their labels, groups and splits."""

import os
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

from capsnet.data.dataset import given_splits
from capsnet.data.folders import Listing
from capsnet.data.table import Table, read_table
from capsnet.data.targets import classes, no_targets
from capsnet.data.text_labels import is_flag, plain_spelling, text_targets
from capsnet.data.wording import quoted, some
from capsnet.errors import CapsnetError, unknown_name
from capsnet.options.data import DataOptions

MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt")
_PATH = ("path", "filepath", "imagepath", "imgpath", "filename", "file", "image", "img", "input")
_LABEL = ("label", "labels", "class", "classname", "target", "targets", "category", "y")
_GROUP = ("group", "groupid", "patient", "patientid", "subject", "subjectid")
_SPLIT = ("split", "subset", "set", "partition")


def manifest_files(path: Path) -> tuple[Table, list[str], list[str]]:
    """The table, its files as it names them, and their paths. All of them exist."""
    table = read_table(path, _PATH)
    ids = [cell.replace("\\", "/") for cell in table.column(_named(table, *_PATH))]
    paths = [_locate(path.parent, name) for name in ids]
    missing = [row for row, file in enumerate(paths) if not file]
    if missing:
        row = missing[0]
        others = f", nor for {len(missing) - 1:,} more rows" if len(missing) > 1 else ""
        raise CapsnetError(
            f"There is no file {ids[row]!r} for {table.where(row)}{others}. A path is absolute, "
            f"or relative to the manifest's folder, {quoted(path.absolute().parent)}."
        )
    return table, ids, paths


def list_manifest(path: Path, options: DataOptions) -> Listing:
    """The samples that a manifest lists."""
    table, ids, paths = manifest_files(path)
    chosen = _chosen_targets(table, options.target)
    group = _named(table, options.group) if options.group else table.find(_GROUP)
    if group in chosen and not options.group:
        group = None
    split, files = table.find(_SPLIT), _named(table, *_PATH)
    spare = [title for title in table.header if title and title not in (files, group, split)]
    if options.task == "unlabelled":
        chosen, targets = [], no_targets(len(paths))
    else:
        chosen = chosen or _default_targets(table, spare)
        columns = {title: table.column(title) for title in chosen}
        targets = text_targets(columns, options.task, table.where, table.separator == ";")

    first_row: dict[str, int] = {}
    for row, file in enumerate(paths):
        first = first_row.setdefault(file, row)
        if first != row and (targets.y[first] != targets.y[row]).any():
            raise CapsnetError(
                f"{ids[row]!r} has one label on line {table.lines[first]} and another on "
                f"{table.where(row)}. Keep one row; join several labels with '|'."
            )
    groups = None
    if group:
        names = list(map(plain_spelling, table.column(group)))
        if "" in names:
            raise CapsnetError(
                f"Expected a {group!r} on {table.where(names.index(''))}, got an empty cell. "
                "Give every sample a group, if need be one of its own."
            )
        groups = classes(names).y
        if not options.group:
            _refuse_crossed_groups(table, group, names, unused=set(spare) - set(chosen))
    given = given_splits(table.column(split), table.where) if split else None

    roles: dict[str, Sequence[str | None]]
    roles = {"files": [files], "targets": chosen, "groups": [group], "splits": [split]}
    used = "; ".join(f"{role} from {some(titles)}" for role, titles in roles.items() if any(titles))
    notes = [f"Columns: {used}."]
    if unused := [title for title in spare if title not in chosen]:
        notes.append(f"Columns not used: {some(unused)}. --target and --group choose others.")
    return Listing(paths, ids, targets, notes, groups, given)


def _refuse_crossed_groups(table: Table, group: str, names: list[str], unused: set[str]) -> None:
    """Beside a patient column, "group" may be a visit or a treatment, which divides patients."""
    for title in (title for name in _GROUP if (title := table.find([name])) in unused):
        homes: dict[str, str] = {}
        for row, cell in enumerate(table.column(title)):
            if cell and homes.setdefault(plain_spelling(cell), names[row]) != names[row]:
                raise CapsnetError(
                    f"Both {group!r} and {title!r} could be the groups that stay in one split, "
                    f"and {title} {cell!r} has a second {group} on {table.where(row)}. "
                    "Choose the column with --group."
                )


def _locate(folder: Path, name: str) -> str:
    """The path of the file, or "". macOS and other systems spell accents in different ways."""
    spellings = (str(folder / n) for n in (name, normalize("NFC", name), normalize("NFD", name)))
    return next(filter(os.path.isfile, spellings), "")


def _named(table: Table, *names: str) -> str:
    if (title := table.find(names)) is None:
        raise unknown_name("column", names[0], filter(None, table.header))
    return title


def _chosen_targets(table: Table, target: str | None) -> list[str]:
    if not target:
        return []
    whole = table.find([target])
    return [whole] if whole else [_named(table, name) for name in target.split(",")]


def _default_targets(table: Table, spare: list[str]) -> list[str]:
    # Beside other columns, "y" may be just one coordinate.
    if (label := table.find(_LABEL)) and not (label.lower() == "y" and len(spare) > 1):
        return [label]
    obstacles = (
        f", and {title!r} has {cell!r} on line {line}"
        for title in spare
        for cell, line in zip(table.column(title), table.lines, strict=True)
        if not is_flag(cell)
    )
    obstacle = next(obstacles, "")
    if len(spare) == 1 or (spare and not obstacle):
        return [_named(table, title) for title in spare]
    raise CapsnetError(
        f"Expected a 'label' column, or a column of 0 and 1 for each label, in "
        f"{quoted(table.path)}. It has {some(table.header, 10)}{obstacle}. Name the column to "
        "predict with --target (several: --target a,b)."
    )
