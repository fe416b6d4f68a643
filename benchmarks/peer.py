"""dlt at its fastest settings. Run as: peer.py flow|bare JOB, where JOB is JSON."""

import json
import os
import sys

os.environ.update(RUNTIME__DLTHUB_TELEMETRY="false", NORMALIZE__DATA_WRITER__DISABLE_COMPRESSION="true")

import dlt

CHUNK_ROWS = 200_000


def load(job):
    from dlt.sources.filesystem import filesystem, read_csv_duckdb

    source = filesystem(job["folder"], file_glob="*.gz") | read_csv_duckdb(use_pyarrow=True, chunk_size=CHUNK_ROWS)
    source.add_map(lambda rows: rows.drop_columns(job["dropped"]))
    destination = dlt.destinations.duckdb(job["duckdb"])
    pipeline = dlt.pipeline("peer", pipelines_dir="dlt-work", destination=destination, dataset_name="raw")
    pipeline.run(source, table_name="t", write_disposition="replace", loader_file_format="parquet")


if __name__ == "__main__":
    if sys.argv[1] == "flow":
        from prefect import flow

        load = flow(load)
    load(json.loads(sys.argv[2]))
