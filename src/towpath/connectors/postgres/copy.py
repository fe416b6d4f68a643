"""Arrow rows as the data of a COPY."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pgpq import ArrowToPostgresBinaryEncoder

from towpath.values.arrays import as_lines, joined, plain, plain_table, text_bytes
from towpath.values.convert import as_text, standardised
from towpath.values.engine import evaluate_on
from towpath.values.types import TYPES, is_native

_PIECE_BYTES = 2**19  # small enough to wait in the socket, so the server works while the next is encoded
_ESCAPES = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}


def copy_data(rows: pa.Table) -> tuple[str, Iterator[bytes | memoryview]]:
    """The format and the data. Binary carries no types, so the rows must be in exactly the table's."""
    if any(is_native(type) or pa.types.is_decimal256(type) for type in rows.schema.types):
        return "text", _text(rows)
    return "binary", _binary(rows)


def _pieces(rows: pa.Table) -> list[pa.RecordBatch]:
    return list(rows.to_batches(max(1, len(rows) * _PIECE_BYTES // max(rows.nbytes, 1))))


def _binary(rows: pa.Table) -> Iterator[bytes]:
    documents = [at for at, type in enumerate(rows.schema.types) if type == TYPES["json"]]
    rows = plain_table(rows)
    for at in documents:  # binary jsonb is its text after a version number
        rows = rows.set_column(at, rows.column_names[at], joined("\x01", rows.column(at)))
    encoder = ArrowToPostgresBinaryEncoder(rows.schema)
    yield encoder.write_header()
    yield from map(encoder.write_batch, _pieces(rows))
    yield encoder.finish()


def _text(rows: pa.Table) -> Iterator[memoryview]:
    for piece in _pieces(rows):
        yield as_lines([_field(values).fill_null(r"\N") for values in piece.columns], "\t", "\n")


def _field(values: pa.Array) -> pa.Array:
    if values.type == pa.binary():
        return joined(r"\\x", evaluate_on("hex(v)", values))
    if pa.types.is_timestamp(values.type) and values.type.tz:
        return joined(values.cast(pa.timestamp("us")).cast(pa.string()), "+00")  # far quicker than with its zone
    text = plain(values)
    if text.type != pa.string():
        return as_text(standardised(values))
    data = text_bytes(text)[0].tobytes()
    for character, escape in _ESCAPES.items():
        if character.encode() in data:
            text = pc.replace_substring(text, character, escape)
    return text
