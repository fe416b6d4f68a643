"""Read one sheet of an Excel workbook."""

import difflib
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from openpyxl.utils import range_boundaries

from towpath.errors import listed, nearest
from towpath.formats.cells import Cell, SheetReader, header_in, rows_of_cells, texts_of, top_rows
from towpath.formats.layout import Reading
from towpath.formats.raw import Rows
from towpath.formats.streams import FileError, check_expansion, seekable, unreadable
from towpath.formats.xlsx_book import Sheet, XlsxBook
from towpath.values.names import fold

# XML errors are SyntaxErrors, and openpyxl raises TypeError or ValueError for an attribute that it does not expect.
_DAMAGED_XML = (SyntaxError, TypeError, ValueError)
_DAMAGED_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError)


class XlsxReader(SheetReader):
    def __init__(self, path: Path, reading: Reading) -> None:
        self._path = path
        self._reading = reading
        self._notes: list[str] = []

    def stretches(self) -> Iterator[Callable[[], Rows]]:
        if not self._path.stat().st_size:
            return
        with seekable(self._path, self._reading.format) as stream:
            try:
                archive = zipfile.ZipFile(stream)
                check_expansion(sum(each.file_size for each in archive.infolist()), self._path, self._reading.format)
                book = XlsxBook(stream)
                sheet, top = self._sheet(book), None
                for rows in rows_of_cells(book.rows(sheet), self._reading, book.day_zero):
                    top = top or rows
                    yield partial(lambda ready: ready, rows)
                if top:
                    self._note_merged_rows(sheet, top)
            except _DAMAGED_XML + _DAMAGED_ZIP as error:
                problem = "is not a whole xlsx workbook. Check `format.type`, or send the file again."
                raise unreadable(stream, b"PK", problem, error) from None

    def finish(self) -> list[str]:
        return self._notes

    def _sheet(self, book: XlsxBook) -> Sheet:
        titles = [sheet.title for sheet in book.sheets]
        if not titles:
            raise FileError(
                "has no worksheet that can be read. Save it as an ordinary Excel workbook, not a strict one."
            )
        if name := self._reading.format.sheet:
            if not (found := [sheet for sheet in book.sheets if fold(sheet.title) == fold(name)]):
                raise FileError(f"has no sheet `{name}`. {nearest(name, titles)}")
            return found[0]
        if not (visible := [sheet for sheet in book.sheets if sheet.is_visible]):
            raise FileError(f"has only hidden sheets: {listed(titles)}. Choose in `format.sheet`.")
        tops = {sheet: top_rows(book.rows(sheet), self._reading) for sheet in book.sheets}
        fitting = [sheet for sheet in visible if header_in(tops[sheet], self._reading) is not None]
        if not fitting:
            return max(visible, key=lambda sheet: len(tops[sheet]))
        candidates = [sheet for sheet in visible if sheet in fitting or self._is_misspelt(tops[sheet])]
        if len(candidates) > 1:
            raise FileError(
                f"has the sheets {listed(each.title for each in candidates)}, whose headers fit or nearly fit. "
                "Choose in `format.sheet`."
            )
        if alike := [sheet.title for sheet in book.sheets if sheet not in fitting and self._is_alike(tops[sheet])]:
            self._notes.append(
                f"the sheet {fitting[0].title} was read, but not {listed(alike)}, with a similar header. "
                "If that is right, set `format.sheet`."
            )
        return fitting[0]

    def _is_alike(self, top: Sequence[Sequence[Cell]]) -> bool:
        """Whether a row of the sheet has at least half of the declared columns."""
        reading = self._reading
        return bool(reading.columns) and any(
            2 * len(reading.lacking(texts_of(row))) <= len(reading.columns) for row in top
        )

    def _is_misspelt(self, top: Sequence[Sequence[Cell]]) -> bool:
        """Whether a row of the sheet would be the header, but for the spelling of some names."""
        declared = set(map(fold, self._reading.sources))
        for row in top:
            names = set(map(fold, texts_of(row)))
            missing = map(fold, self._reading.missing_from(names))
            if names & declared and all(difflib.get_close_matches(name, names - declared, 1, 0.8) for name in missing):
                return True
        return False

    def _note_merged_rows(self, sheet: Sheet, top: Rows) -> None:
        """Add a note if cells of the data are merged over several rows. `top` covers the rows above the data."""
        read = {field.position + 1 for field in top.layout.fields}
        for cells in sheet.merged:
            left, first, _, last = range_boundaries(cells)
            if left in read and first and last and top.span < first < last:
                self._notes.append(
                    f"cells such as {cells} are merged over several rows. Only the first of those rows has the value."
                )
                return
