"""The parser alone, on one file."""

import io
import re
import zipfile

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from towpath.config.filters import Filter
from towpath.config.reading import Column, Format
from towpath.connectors.local.store import LocalStore
from towpath.core.store import fetch, matching
from towpath.errors import DataError
from towpath.formats.layout import Reading
from towpath.formats.parser import Parser

ID_AND_TEXT = {"id": "integer", "v": "string"}


def parts_of(folder, content, columns=ID_AND_TEXT, filters=(), holds_nul=True, **format):
    (folder / "a.file").write_bytes(content.encode() if isinstance(content, str) else content)
    declared = [
        Column(name=name, **(each if isinstance(each, dict) else {"type": each})) for name, each in columns.items()
    ]
    store = LocalStore(folder)
    files = [fetch(store, listed, folder) for listed in matching(store, "a.file")]
    parser = Parser(Reading(Format(**format), declared, [Filter(**step) for step in filters], holds_nul=holds_nul))
    parts = list(parser.batches(files))
    parser.finish()
    return parts


def refusal(folder, content, columns=ID_AND_TEXT, **format):
    """The message that a file is refused with, which must name it."""
    with pytest.raises(DataError, match=r"^a\.file") as caught:
        parts_of(folder, content, columns, **format)
    return str(caught.value)


def rejected_lines(folder, content, columns=ID_AND_TEXT, **format):
    parts = parts_of(folder, content, columns, max_bad_rows=1_000, **format)
    return [reject.line for part in parts for reject in part.rejects]


def parquet_of(options=None, **columns):
    parquet.write_table(pa.table(columns), buffer := io.BytesIO(), **(options or {}))
    return buffer.getvalue()


def workbook_of(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def edited(workbook, edits):
    """A workbook with regular expressions replaced in its XML, as another program would have written it."""
    with zipfile.ZipFile(io.BytesIO(workbook)) as old:
        texts = {name: old.read(name).decode() for name in old.namelist()}
    for pattern, replacement in edits.items():
        assert any(re.search(pattern, text) for text in texts.values()), pattern
        texts = {name: re.sub(pattern, replacement, text) for name, text in texts.items()}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
        for name, text in texts.items():
            new.writestr(name, text)
    return buffer.getvalue()


def rows_of(folder, content, columns=ID_AND_TEXT, **format):
    table = pa.concat_tables(part.rows for part in parts_of(folder, content, columns, **format))
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))
