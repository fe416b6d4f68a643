"""Writes rows that are already typed, from an Arrow file. Run as: floor.py ROWS OUT, a DuckDB or Parquet file."""

import sys
from pathlib import Path

import pyarrow as pa

rows, out = pa.ipc.open_stream(pa.memory_map(sys.argv[1])).read_all(), Path(sys.argv[2])
if out.suffix == ".parquet":
    from pyarrow import parquet

    out.parent.mkdir()
    parquet.write_table(rows, out, use_dictionary=False, write_statistics=False)
else:
    import duckdb

    with duckdb.connect(out) as connection:
        connection.execute("CREATE SCHEMA raw; CREATE TABLE raw.t AS FROM rows")
