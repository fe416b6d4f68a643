"""Arrow rows as the text of a LOAD DATA or an INSERT."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towpath.values.arrays import as_lines, joined, plain, text_bytes
from towpath.values.convert import as_text
from towpath.values.engine import evaluate_on

_PIECE_BYTES = 2**19  # small enough to wait in the socket, so the server works while the next is encoded
_IN_A_FILE = {"\\": r"\\", "\t": r"\t", "\n": r"\n"}
_IN_A_LITERAL = {"\\": r"\\", "'": "''"}


def load_data_text(rows: pa.Table) -> Iterator[memoryview]:
    """Encode the rows in LOAD DATA's default format, a piece at a time. Bytes are in hexadecimal."""
    for piece in _pieces(rows):
        yield as_lines([_text(values, _IN_A_FILE).fill_null(r"\N") for values in piece.columns], "\t", "\n")


def insert_values(rows: pa.Table, decoders: Mapping[str, str]) -> Iterator[bytes]:
    """Encode the rows as lists for VALUES. A decoder is the SQL around a column's text, such as `UNHEX({})`."""
    for piece in _pieces(rows):
        fields = []
        for name, values in zip(piece.column_names, piece.columns, strict=True):
            before, after = decoders.get(name, "{}").split("{}")
            fields.append(joined(f"{before}'", _text(values, _IN_A_LITERAL), f"'{after}").fill_null("NULL"))
        yield b"(" + as_lines(fields, ",", "),(")[:-2]


def _pieces(rows: pa.Table) -> Iterator[pa.RecordBatch]:
    """Cut by the rows' real sizes, since a run of long ones must not make a statement larger than a packet."""
    for batch in rows.to_batches():
        sizes = np.full(len(batch), 16 * batch.num_columns)
        for values in map(plain, batch.columns):
            if values.type in (pa.string(), pa.binary()):
                sizes += np.diff(text_bytes(values)[1])
        starts = np.flatnonzero(np.diff(np.cumsum(sizes) // _PIECE_BYTES, prepend=-1))
        for start, end in zip(starts, [*starts[1:], len(batch)], strict=False):
            yield batch[start:end]


def _text(values: pa.Array, escapes: Mapping[str, str]) -> pa.Array:
    values = plain(values)
    if values.type == pa.binary():
        return evaluate_on("hex(v)", values)
    if values.type == pa.bool_():
        return values.cast(pa.int8()).cast(pa.string())
    if values.type == pa.float32():  # The server reads a double and then narrows it.
        return values.cast(pa.float64()).cast(pa.string())
    if pa.types.is_timestamp(values.type):  # The session's zone is UTC.
        return values.cast(pa.timestamp("us")).cast(pa.string())
    if values.type != pa.string():
        return as_text(values)
    data = text_bytes(values)[0].tobytes()
    for character, escape in escapes.items():
        if character.encode() in data:
            values = pc.replace_substring(values, character, escape)
    return values
