"""dlt at its fastest settings. Run as: peer.py flow|bare JOB, where JOB is JSON."""

import json
import os
import sys

os.environ.update(RUNTIME__DLTHUB_TELEMETRY="false", NORMALIZE__DATA_WRITER__DISABLE_COMPRESSION="true")

import dlt

CHUNK_ROWS = 200_000


def source_of(job):
    if "database" in job:
        from dlt.sources.sql_database import sql_database

        options = {"backend": "connectorx", "chunk_size": CHUNK_ROWS, "backend_kwargs": {"conn": job["database"]}}
        return sql_database(job["database"], schema="source", **options)
    from dlt.sources.filesystem import filesystem, read_csv_duckdb

    files = filesystem(job["folder"], file_glob="*.gz")
    if job["reader"] == "pyarrow":
        return (files | dlt.transformer(read_csv_pyarrow)(job)).with_name("t")
    source = files | read_csv_duckdb(use_pyarrow=True, chunk_size=CHUNK_ROWS)
    return source.add_map(lambda rows: rows.drop_columns(job["dropped"])).with_name("t")


def read_csv_pyarrow(files, job):
    """Not dlt's own: a user would have to write it."""
    import pyarrow as pa
    from pyarrow import csv

    aliases = {"integer": "int64", "date": "date32", "datetime": "timestamp[us]", "boolean": "bool"}
    types = {
        name: pa.decimal128(12, 2) if type.startswith("decimal") else pa.type_for_alias(aliases.get(type, type))
        for name, type in job["columns"].items()
    }
    options = {
        "read_options": csv.ReadOptions(block_size=2**24, encoding=job["encoding"]),
        "convert_options": csv.ConvertOptions(column_types=types, include_columns=list(types)),
    }
    for file in files:
        yield from csv.open_csv(file.local_file_path, **options)


def load(job):
    ((kind, place),) = job["into"].items()
    destination = getattr(dlt.destinations, kind)(place)
    pipeline = dlt.pipeline("peer", pipelines_dir="dlt-work", destination=destination, dataset_name="raw")
    pipeline.run(source_of(job), write_disposition="replace", loader_file_format="parquet")


if __name__ == "__main__":
    if sys.argv[1] == "flow":
        from prefect import flow

        load = flow(load)
    load(json.loads(sys.argv[2]))
