"""Read the cells of an xlsx file exactly as they were written.

openpyxl finds the sheets and knows the date formats. Its own cells will not do: it deletes `x005F_` from any text,
passes every number through a float, skips rows that are out of order, and hides whether a result is a formula's.
"""

import datetime as dt
import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import IO, Any

from lxml import etree
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils import column_index_from_string
from openpyxl.utils.datetime import from_excel, from_ISO8601
from openpyxl.xml.constants import ARC_STYLE, SHARED_STRINGS, SHEET_MAIN_NS

from towpath.formats.cells import DAY_ZERO, Cell, ErrorCell, as_shown, cell_name
from towpath.formats.streams import FileError

warnings.filterwarnings("ignore", module="openpyxl")  # of extensions, which are not read
_MAIN = f"{{{SHEET_MAIN_NS}}}"
_ROW, _CELL, _VALUE, _FORMULA, _TEXT, _RUN = (_MAIN + name for name in ("row", "c", "v", "f", "t", "r"))
_MOST_ROWS = 2**24  # far past what Excel writes, as some programs go beyond its limit
_ESCAPED = re.compile("_x([0-9A-Fa-f]{4})_")  # how xlsx writes what XML cannot hold
# The built-in date formats of Chinese, Japanese and Korean (ECMA-376 part 1, 18.8.30), which openpyxl lacks.
_EAST_ASIAN_DATES = dict.fromkeys([*range(27, 37), *range(50, 59)], "yyyy-mm-dd")
_UNSAVED = ErrorCell(
    "a formula that has not been worked out", "Open the file in a spreadsheet, recalculate and save it"
)
_NOT_A_NUMBER = ErrorCell("NaN", "Fix the cell, or list that in `format.null_values`")
_NOT_A_DATE = ErrorCell("a date that does not exist", "Fix the cell, or format it as a number")


@dataclass(eq=False)
class Sheet:
    title: str
    part: str
    is_visible: bool
    merged: list[str] = field(default_factory=list)  # ranges such as A2:A4, known once all its rows have been read


class XlsxBook:
    def __init__(self, stream: IO[bytes]) -> None:
        reader = ExcelReader(stream, read_only=True, keep_links=False)
        reader.read_manifest()
        reader.read_workbook()
        self._archive = reader.archive
        self.day_zero: dt.datetime = reader.wb.epoch
        self.sheets = [
            Sheet(sheet.name, link.target, sheet.state in (None, "visible"))
            for sheet, link in reader.parser.find_sheets()
            if link.Type.endswith("/worksheet")
        ]
        strings = next((part for part in reader.package.Override if part.ContentType == SHARED_STRINGS), None)
        self._strings = list(map(_string, self._elements(strings.PartName[1:], f"{_MAIN}si"))) if strings else []
        self._styles = self._read_styles() if ARC_STYLE in reader.valid_files else {}
        # A program that cannot work out formulas, such as XlsxWriter, gives each the result 0 and asks for
        # a calculation on opening. towpath asks for one too, but adds that the results that it kept are real.
        self._has_placeholders = any(
            each.get("fullCalcOnLoad") in ("1", "true") and each.get("calcCompleted") not in ("1", "true")
            for each in self._elements(reader.parser.workbook_part_name, f"{_MAIN}calcPr")
        )

    def _elements(self, part: str, *tags: str) -> Iterator[Any]:
        with self._archive.open(part) as stream:
            for _, element in etree.iterparse(stream, tag=tags, resolve_entities=False):
                yield element
                element.clear()
                while element.getprevious() is not None:
                    del element.getparent()[0]

    def _read_styles(self) -> dict[str, tuple[str, bool, bool]]:
        """Return each style's number format, whether that shows a date, and whether it shows a duration."""
        root = etree.fromstring(self._archive.read(ARC_STYLE), etree.XMLParser(resolve_entities=False))
        patterns = _EAST_ASIAN_DATES | BUILTIN_FORMATS
        for each in root.iterfind(f"{_MAIN}numFmts/{_MAIN}numFmt"):
            patterns[int(each.attrib["numFmtId"])] = each.get("formatCode", "General")
        used = [
            patterns.get(int(each.get("numFmtId", 0)), "General") for each in root.iterfind(f"{_MAIN}cellXfs/{_MAIN}xf")
        ]
        return {str(at): (each, is_date_format(each), is_timedelta_format(each)) for at, each in enumerate(used)}

    def rows(self, sheet: Sheet) -> Iterator[list[Cell]]:
        """Yield every row from the first, with empty ones for those that the file leaves out."""
        line = 0
        for element in self._elements(sheet.part, _ROW, f"{_MAIN}mergeCell"):
            if element.tag != _ROW:
                sheet.merged.append(element.get("ref", ""))
                continue
            number = int(float(element.get("r", line + 1)))
            if not line < number <= _MOST_ROWS:
                raise FileError(f"row {number} is out of order. Open the file in a spreadsheet and save it.")
            yield from ([] for _ in range(line + 1, number))
            line = number
            yield self._row(element, line)

    def _row(self, element: Any, line: int) -> list[Cell]:
        row: list[Cell] = []
        position = -1
        for cell in element.iterchildren(_CELL):
            name = cell.get("r")
            position = column_index_from_string(name.rstrip("0123456789")) - 1 if name else position + 1
            if position >= len(row):
                row += [None] * (position + 1 - len(row))
            try:
                row[position] = self._cell(cell)
            except (ValueError, IndexError) as error:
                problem = f"cell {cell_name(position, line)} is damaged. Open the file in a spreadsheet and save it."
                raise FileError(problem, str(error)) from None
        return row

    def _cell(self, cell: Any) -> Cell:
        kind, parts = cell.get("t", "n"), {child.tag: child for child in cell}
        if kind == "inlineStr" and (inline := parts.get(f"{_MAIN}is")) is not None:
            return _string(inline)
        text = parts[_VALUE].text if _VALUE in parts else None
        if _FORMULA in parts:
            is_empty_text = kind == "str" and _VALUE in parts
            if not (text or is_empty_text) or (self._has_placeholders and text in ("0", "0.0")):
                return _UNSAVED
        if not text:
            return None
        match kind:
            case "n":
                return self._number(text, *self._styles.get(cell.get("s", "0"), ("General", False, False)))
            case "s":
                return self._strings[int(text)]
            case "b":
                return text not in ("0", "false")
            case "d":
                moment: Cell = from_ISO8601(text)
                return moment
            case "e":
                return ErrorCell(text if re.fullmatch(r"#[A-Z0-9/_]+[!?]?", text) else "#ERROR!")
        return _unescaped(text)

    def _number(self, text: str, pattern: str, is_date: bool, is_duration: bool) -> Cell:
        if not math.isfinite(number := float(text)):
            return _NOT_A_NUMBER
        if is_date:
            if not is_duration and self.day_zero == DAY_ZERO and 60 <= number < 61:  # 29 February 1900
                return _NOT_A_DATE
            try:
                moment: Cell = from_excel(number, self.day_zero, is_duration)
            except OverflowError, ValueError:
                return _NOT_A_DATE
            return moment
        if text.lstrip("-").isdecimal():
            return as_shown(int(text), pattern)
        if len(text) > 16:
            # Excel writes a float with 17 digits. Digits that no float would give are the number's own.
            exact = Decimal(text)
            if exact != Decimal(repr(number)) and exact != Decimal(f"{number:.{len(exact.as_tuple().digits)}g}"):
                return exact
        return as_shown(number, pattern)


def _string(element: Any) -> str:
    """Return the text of a string's runs, without the phonetic guides beside them."""
    texts = (each.text if each.tag == _TEXT else each.findtext(_TEXT) for each in element.iterchildren(_TEXT, _RUN))
    return _unescaped("".join(filter(None, texts)))


def _unescaped(text: str) -> str:
    if "_x" not in text:
        return text
    units = _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text)
    return units.encode("utf-16", "surrogatepass").decode("utf-16")
