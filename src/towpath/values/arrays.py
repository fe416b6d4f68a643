"""Small operations on Arrow arrays that the converters share."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Numbers = NDArray[Any]


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return the column as one array, copying it only if it has several chunks."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def plain(values: pa.Array) -> pa.Array:
    """Return the values without the extension type that marks JSON and native types."""
    return values.storage if isinstance(values, pa.ExtensionArray) else values


def plain_table(rows: pa.Table) -> pa.Table:
    types = [getattr(column.type, "storage_type", column.type) for column in rows.schema]
    return rows.cast(pa.schema(zip(rows.column_names, types, strict=True)))


def flags(mask: pa.Array) -> Numbers:
    """Convert a boolean array to numpy, with NULL as false."""
    return np.asarray(mask.fill_null(False).to_numpy(zero_copy_only=False))


def only(values: pa.Array, keep: pa.Array | Numbers) -> pa.Array:
    """Return the values, with NULL wherever `keep` is not true."""
    return pc.if_else(keep, values, pa.scalar(None, values.type))


def text_bytes(text: pa.Array) -> tuple[Numbers, Numbers]:
    """Return a string array's bytes end to end, and the offset of each value in them."""
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int32, len(text) + 1, text.offset * 4)
    return np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]], starts - starts[0]


def longest(text: pa.Array | pa.ChunkedArray) -> int:
    return int(pc.max(pc.binary_length(text)).as_py() or 0)


def joined(*pieces: pa.Array | str) -> pa.Array:
    """Concatenate the pieces row by row. A NULL in any piece gives NULL."""
    return pc.binary_join_element_wise(*pieces, "")


def as_lines(fields: list[pa.Array], delimiter: str, end: str) -> memoryview:
    """Join columns of text, which must have no NULLs, into the lines of a file."""
    return text_bytes(joined(pc.binary_join_element_wise(*fields, delimiter), end))[0].data
