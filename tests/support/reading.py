"""The parser alone, on one file."""

import pyarrow as pa

from towpath.config.filters import Filter
from towpath.config.reading import Column, Format
from towpath.parsing.layout import Reading
from towpath.parsing.parser import Parser
from towpath.stores.base import fetch, matching
from towpath.stores.local import LocalStore

ID_AND_TEXT = {"id": "integer", "v": "string"}


def parts_of(folder, content, columns=ID_AND_TEXT, filters=(), **format):
    (folder / "a.file").write_bytes(content.encode() if isinstance(content, str) else content)
    declared = [
        Column(name=name, **(each if isinstance(each, dict) else {"type": each})) for name, each in columns.items()
    ]
    store = LocalStore(folder)
    files = [fetch(store, listed, folder) for listed in matching(store, "a.file")]
    return list(Parser(Reading(Format(**format), declared, [Filter(**step) for step in filters])).parts(files))


def rows_of(folder, content, columns=ID_AND_TEXT, **format):
    table = pa.concat_tables(part.rows for part in parts_of(folder, content, columns, **format))
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))
