"""Excel workbooks."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import openpyxl

from towpath.errors import listed, nearest
from towpath.parsing.cells import Cell, CellPlaces, ErrorCell, as_shown, header_in, rows_of_cells, top_rows
from towpath.parsing.layout import Reading
from towpath.parsing.raw import Rows
from towpath.parsing.streams import FileError, check_expansion, seekable
from towpath.values.names import fold

warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions, which are not read
_NO_RESULT = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")
_ESCAPED = re.compile("_x(00[01][0-9A-F]|005F)_")  # how xlsx writes what XML cannot hold
_UNSAVED = ErrorCell("a formula that has not been worked out: open the file in a spreadsheet and save it")


class XlsxReader(CellPlaces):
    def __init__(self, path: Path, reading: Reading) -> None:
        self._path = path
        self._reading = reading

    def stretches(self) -> Iterator[Callable[[], Rows]]:
        if not self._path.stat().st_size:
            return
        with seekable(self._path, self._reading.format) as stream:
            try:
                archive = zipfile.ZipFile(stream)
                check_expansion(sum(each.file_size for each in archive.infolist()), self._path, self._reading.format)
                with closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as book:
                    sheet = self._sheet(book)
                    cells = _cells(sheet)
                    if _may_lack_results(archive):
                        formulas = openpyxl.load_workbook(stream, read_only=True)[sheet.title]
                        cells = _marking_missing_results(sheet, formulas)
                    for rows in rows_of_cells(cells, self._reading):
                        yield partial(lambda ready: ready, rows)
            except (zipfile.BadZipFile, KeyError, OSError, ParseError) as error:
                raise FileError("is not a whole xlsx workbook. Check `format.type`.", str(error)) from None

    def _sheet(self, book: Any) -> Any:
        if name := self._reading.format.sheet:
            if not (found := [sheet for sheet in book.worksheets if fold(sheet.title) == fold(name)]):
                raise FileError(f"has no sheet `{name}`. {nearest(name, book.sheetnames)}")
            return found[0]
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        tops = {sheet: top_rows(_cells(sheet), self._reading) for sheet in visible}
        fitting = [sheet for sheet in visible if header_in(tops[sheet], self._reading) is not None]
        if len(fitting) > 1:
            raise FileError(f"has the sheets {listed(each.title for each in fitting)}. Choose in `format.sheet`.")
        return fitting[0] if fitting else max(visible, key=lambda sheet: len(tops[sheet]))


def _cells(sheet: Any) -> Iterator[list[Cell]]:
    sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
    return ([_value(cell) for cell in row] for row in sheet.iter_rows())


def _value(cell: Any) -> Cell:
    value: Cell = cell.value
    if cell.data_type == "e":
        return ErrorCell(str(value))
    if isinstance(value, str) and "_x00" in value:
        return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)
    return as_shown(value, cell.number_format) if type(value) is int else value


def _may_lack_results(archive: zipfile.ZipFile) -> bool:
    """A program that writes formulas does not work them out; a spreadsheet does when it saves the file."""
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            with archive.open(name) as sheet:
                text = b""
                while block := sheet.read(2**20):
                    if _NO_RESULT.search(text := text[-20:] + block):
                        return True
    return False


def _marking_missing_results(sheet: Any, formulas: Any) -> Iterator[list[Cell]]:
    formulas.reset_dimensions()
    for results, written in zip(sheet.iter_rows(), formulas.iter_rows(), strict=True):
        yield [
            # A result of empty text is saved with the kind "str", and one that is missing with none.
            _UNSAVED if cell.data_type == "f" and result.value is None and result.data_type == "n" else _value(result)
            for result, cell in zip(results, written, strict=True)
        ]
