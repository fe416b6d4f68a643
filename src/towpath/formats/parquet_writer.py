"""Write Parquet files."""

from typing import IO

import pyarrow as pa
from pyarrow import parquet


def parquet_writer(file: IO[bytes], schema: pa.Schema, *, for_keeps: bool = False) -> parquet.ParquetWriter:
    """A file that only feeds a warehouse is read once, whole, so it needs no statistics."""
    return parquet.ParquetWriter(
        file,
        schema,
        compression="snappy",
        dictionary_pagesize_limit=2**16,  # a larger dictionary costs more time than it saves
        write_batch_size=2**13,
        write_statistics=for_keeps,
        store_schema=for_keeps,
    )
