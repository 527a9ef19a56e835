"""Tab- or comma-separated tables, as people and spreadsheets save them."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from speakerd.errors import InputError

Row = dict[str, str]


class Header(NamedTuple):
    line: int  # counted from 1
    delimiter: str
    names: list[str]


def read_lines(path: Path) -> list[str]:
    return str(from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"]).best() or "").splitlines()


def _cells(line: str, delimiter: str) -> list[str]:
    """A line at a time, so that a stray quote cannot swallow the rows after it."""
    cells = next(csv.reader([line], delimiter=delimiter)) if '"' in line else line.split(delimiter)
    return [cell.strip() for cell in cells]


def find_header(lines: Sequence[str], needed: Sequence[str]) -> Header | None:
    for number, line in enumerate(lines[:20], 1):
        for delimiter in "\t,;":
            if set(needed) <= set(names := _cells(line.lower(), delimiter)):
                return Header(number, delimiter, names)
    return None


def split_rows(lines: Sequence[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with its line number."""
    for number, line in enumerate(lines[header.line :], header.line + 1):
        if any(cells := _cells(line, header.delimiter)):
            yield number, cells


def read_table(path: Path, needed: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """Return each row's `needed` and `optional` cells, and its place in the file under "where"."""
    if not (header := find_header(lines := read_lines(path), needed)):
        raise InputError(f"{path} needs a header row with the columns {', '.join(needed)}")
    blank, rows, where = dict.fromkeys((*needed, *optional), ""), [], f"{path}, line "
    columns = {name: header.names.index(name) for name in blank if name in header.names}
    for number, cells in split_rows(lines, header):
        row = blank | {name: cells[i] for name, i in columns.items() if i < len(cells)}
        row["where"] = f"{where}{number}"
        for name in needed:
            if not row[name]:
                raise InputError(f"{row['where']}: the {name} cell is empty")
        rows.append(row)
    if not rows:
        raise InputError(f"{path} has no rows under its header")
    return rows


def write_table(path: Path, rows: Iterable[Mapping[str, object]], columns: Sequence[str]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns, delimiter="\t", lineterminator="\n", extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
