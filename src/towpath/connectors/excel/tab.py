"""Write one tab's XML, with new values in some of its columns and all else as it was."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any

from lxml import etree
from openpyxl.formula.translate import Translator
from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter, range_boundaries

from towpath.connectors.excel.package import MAIN, Package
from towpath.formats.grid import Grid, Value, date_pattern

_ESCAPES = {ord("&"): "&amp;", ord("<"): "&lt;", ord(">"): "&gt;", ord("\r"): "&#13;"}
# XML cannot hold these, so xlsx has an escape of its own, which must be escaped in turn.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_ROWS_GO_HERE = "towpath-rows"
_ROWS_AT_ONCE = 2_000


def _cell(name: str, style: int, value: Value) -> str:
    start = f'<c r="{name}" s="{style}"'
    if isinstance(value, float):
        return f"{start}><v>{repr(value).removesuffix('.0')}</v></c>"
    if isinstance(value, bool):
        return f'{start} t="b"><v>{value:d}</v></c>'
    if value is None:
        return f"{start}/>" if style else ""
    text = _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", value).translate(_ESCAPES)
    return f'{start} t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'


def _rows_of(data: Any) -> dict[int, Any]:
    """Return the rows by their numbers. A row that gives none follows the one before it, as a cell does."""
    rows, line = {}, 0
    for row in data:
        rows[line := int(row.get("r", line + 1))] = row
    return rows


def _cells_of(row: Any) -> Iterator[tuple[int, Any]]:
    at = -1
    for cell in row.iterchildren(f"{MAIN}c"):
        at = coordinate_to_tuple(cell.get("r"))[1] - 1 if cell.get("r") else at + 1
        yield at, cell


def last_filled_row(package: Package, part: str, columns: range, first: int) -> int:
    """Return the number of the last row that has a value in these columns, or 0 if none from `first` on has."""
    for line, row in reversed(_rows_of(package.part(part).find(f"{MAIN}sheetData")).items()):
        if line >= first and any(at in columns and len(cell) for at, cell in _cells_of(row)):
            return line
    return 0


class Tab:
    def __init__(self, package: Package, part: str, grid: Grid, columns: range) -> None:
        """`columns` count from 0."""
        self._package = package
        self._root = package.part(part)
        self._grid = grid
        self._columns = columns
        self._patterns = [date_pattern(type) for type in grid.columns.types]
        numbers = [at + 1 for at in columns[: len(grid.columns)]]
        self._letters = list(map(get_column_letter, numbers))
        spans = [(int(e.get("min")), int(e.get("max")), int(e.get("style", 0))) for e in self._root.iter(f"{MAIN}col")]
        self._styles = [next((style for low, high, style in spans if low <= at <= high), 0) for at in numbers]

    def xml(self) -> Iterator[bytes]:
        old = _rows_of(data := self._root.find(f"{MAIN}sheetData"))
        self._spell_out_shared_formulas(data)
        self._unmerge()
        data[:], data.text = [], _ROWS_GO_HERE
        height = max([self._grid.height, *old])
        for size in self._root.findall(f"{MAIN}dimension"):
            self._root.remove(size)
        head, _, tail = etree.tostring(self._root, encoding="UTF-8", standalone=True).partition(_ROWS_GO_HERE.encode())
        yield head
        new = enumerate(islice(chain(self._grid.rows(self._package.first_day), repeat(())), height), 1)
        while text := "".join(self._row(line, values, old.get(line)) for line, values in islice(new, _ROWS_AT_ONCE)):
            yield text.encode()
        yield tail

    def _spell_out_shared_formulas(self, data: Any) -> None:
        """A formula that was filled across is saved once, in its first cell, which may be about to go."""
        shared = [each for each in data.iter(f"{MAIN}f") if each.get("t") == "shared" and each.getparent().get("r")]
        firsts = {f.get("si"): Translator(f"={f.text}", f.getparent().get("r")) for f in shared if f.text}
        for formula in shared:
            formula.text = firsts[formula.get("si")].translate_formula(formula.getparent().get("r"))[1:]
            etree.strip_attributes(formula, "t", "si", "ref")

    def _unmerge(self) -> None:
        """A merged cell would hide the values under it."""
        for merged in self._root.findall(f"{MAIN}mergeCells"):
            for each in list(merged):
                left, top, right, _ = (int(end or 0) for end in range_boundaries(each.get("ref")))
                if top <= self._grid.height and right > self._columns.start >= left - len(self._letters):
                    merged.remove(each)
            merged.attrib.pop("count", None)
            if not len(merged):
                self._root.remove(merged)

    def _row(self, line: int, values: Sequence[Value], old: Any) -> str:
        start = f'<row xmlns="{MAIN[1:-1]}" r="{line}"' if self._root.prefix else f'<row r="{line}"'
        cells, styles, first = {}, self._styles, self._columns.start
        if old is not None:
            styles = list(styles)
            for at, cell in _cells_of(old):
                cell.set("r", f"{get_column_letter(at + 1)}{line}")
                if at not in self._columns:
                    cells[at] = etree.tostring(cell, encoding=str, with_tail=False)
                elif at - first < len(values):
                    styles[at - first] = int(cell.get("s", 0))
                else:
                    cells[at] = _cell(cell.get("r"), int(cell.get("s", 0)), None)
            kept = (f' {name}="{text}"' for name, text in old.items() if name.isalpha() and name not in ("r", "spans"))
            start += "".join(kept)
        for at, value in enumerate(values):
            style = self._package.style_for(styles[at], self._patterns[at]) if isinstance(value, float) else styles[at]
            cells[first + at] = _cell(f"{self._letters[at]}{line}", style, value)
        return f"{start}>{''.join(cells[at] for at in sorted(cells))}</row>"
