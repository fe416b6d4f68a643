"""Parquet as warehouses are fed it."""

from typing import IO

import pyarrow as pa
from pyarrow import parquet


def parquet_writer(file: IO[bytes], schema: pa.Schema) -> parquet.ParquetWriter:
    # The file is read once, whole, so dictionaries and statistics would only cost time.
    return parquet.ParquetWriter(
        file, schema, compression="snappy", use_dictionary=False, write_statistics=False, store_schema=False
    )
