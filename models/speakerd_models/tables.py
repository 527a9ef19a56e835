"""Tab- or comma-separated tables, as people and spreadsheets save them."""

import csv
from collections.abc import Sequence
from pathlib import Path

from charset_normalizer import from_bytes

from speakerd.errors import InputError

Row = dict[str, str]


def read_table(path: Path, needed: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """Return each row's `needed` and `optional` cells, and its place in the file under "where"."""
    lines = str(from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"]).best() or "").splitlines()
    start, delimiter, names = _header(path, lines, needed)
    columns = {name: names.index(name) for name in (*needed, *optional) if name in names}
    rows = []
    for number, line in enumerate(lines[start + 1 :], start + 2):
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])]
        if not any(cells):
            continue
        row = dict.fromkeys((*needed, *optional), "") | {n: cells[i] for n, i in columns.items() if i < len(cells)}
        row["where"] = f"{path}, line {number}"
        for name in needed:
            if not row[name]:
                raise InputError(f"{row['where']}: the {name} cell is empty")
        rows.append(row)
    if not rows:
        raise InputError(f"{path} has no rows under its header")
    return rows


def _header(path: Path, lines: Sequence[str], needed: Sequence[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:20]):
        for delimiter in "\t,;":
            names = [name.strip().lower() for name in next(csv.reader([line], delimiter=delimiter), [])]
            if set(needed) <= set(names):
                return number, delimiter, names
    raise InputError(f"{path} needs a header row with the columns {', '.join(needed)}")
