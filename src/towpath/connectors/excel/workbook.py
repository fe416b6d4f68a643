"""An Excel file as a workbook."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
from filelock import FileLock, Timeout
from lxml import etree

from towpath.connectors.excel.package import MAIN, Package
from towpath.connectors.excel.tab import Tab, last_filled_row
from towpath.connectors.local.store import replacing
from towpath.core import Draft, SourceId
from towpath.errors import DataError
from towpath.formats.grid import Grid, Limits
from towpath.formats.layout import Reading
from towpath.formats.xlsx_reader import XlsxReader
from towpath.util.lock_waits import reporting_wait
from towpath.values.types import portable

_COLUMNS = range(16_384)
_DAMAGED = (zipfile.BadZipFile, KeyError, etree.XMLSyntaxError)


def check_tab_name(name: str) -> None:
    if tab_name(name) != name:
        raise DataError(f"Excel does not allow a tab called `{name}`: at most 31 characters, and no []\\/*?:")


def tab_name(wish: str) -> str:
    """Return the nearest name that Excel allows."""
    return re.sub(r"[][\\/*?:]", "_", wish)[:31].strip("'") or "Sheet1"


@dataclass(frozen=True)
class Workbook:
    path: Path
    wait_seconds: float = 600

    def tab(self, name: str, columns: range | None, timezone: str) -> WorkbookTab:
        return WorkbookTab(self, name, columns or _COLUMNS, timezone)

    @property
    def identity(self) -> SourceId:
        return SourceId("xlsx", self.path, format_1=[self.path.name])

    def reader(self, name: str, reading: Reading) -> XlsxReader:
        if not self.path.is_file():
            raise DataError(f"{self.path} does not exist. Check the block's `path`.")
        return XlsxReader(self.path, replace(reading, format=reading.format.model_copy(update={"sheet": name})))

    def check(self) -> None:
        with self.locked():
            if self.path.exists() and not zipfile.is_zipfile(self.path):
                raise DataError(f"{self.path} is not an xlsx workbook.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the file, so that each writer starts from what the one before it left."""
        try:
            lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), timeout=self.wait_seconds)
            with reporting_wait(lambda: f"Waiting for {self.path}, which another run is writing."):
                held = lock.acquire()
            with held:
                yield
        except Timeout:
            raise DataError(f"{self.path} was still being written after {self.wait_seconds:g} s.") from None
        except OSError as error:
            raise DataError(f"{self.path} cannot be written: {error.strerror}.") from None


@dataclass(frozen=True)
class WorkbookTab:
    book: Workbook
    name: str
    columns: range
    timezone: str

    def type_for(self, type: pa.DataType) -> pa.DataType:
        return portable(type)

    def rows_now(self, at_least: int) -> int:
        # A file that is missing or damaged has none; writing to it will say what is wrong.
        with suppress(OSError, *_DAMAGED), zipfile.ZipFile(self.book.path) as archive:
            package = Package(archive)
            return max(last_filled_row(package, package.tab(self.name), self.columns, at_least + 1) - 1, 0)
        return 0

    @contextmanager
    def draft(self, columns: pa.Schema) -> Iterator[Draft]:
        check_tab_name(self.name)
        limits = Limits(rows=1_048_576, columns=len(self.columns), cells=20_000_000, characters=32_767)
        with closing(Grid(f"The tab {self.name}", columns, limits, self.timezone)) as grid:
            yield Draft(grid.add, partial(self._replace, grid))

    def _replace(self, grid: Grid) -> None:
        path = self.book.path
        with self.book.locked():
            try:
                with zipfile.ZipFile(path if path.exists() else self._blank()) as archive:
                    package = Package(archive)
                    part = package.tab(self.name)
                    if package.part(part).find(f"{MAIN}tableParts/*") is not None:
                        raise DataError(
                            f"The tab {self.name} holds an Excel table, which would not grow with its rows. "
                            "Convert it to a range, or write to another tab."
                        )
                    package.outdate(self.name)
                    with replacing(path) as file:
                        package.save(file, part, Tab(package, part, grid, self.columns).xml())
            except _DAMAGED as error:
                raise DataError(f"{path} is not a whole xlsx workbook, so it was left alone.", str(error)) from None

    def _blank(self) -> io.BytesIO:
        book = openpyxl.Workbook()
        book.worksheets[0].title = self.name
        book.save(file := io.BytesIO())
        return file


def from_block(block: Any) -> Workbook:
    return Workbook(Path(block.path), block.wait_seconds)
