"""BigQuery staging tables, filled by Parquet load jobs."""

import datetime as dt
import tempfile
import uuid
from contextlib import suppress
from typing import IO, Any

import pyarrow as pa
from google.cloud import bigquery
from pyarrow import parquet

from towpath.connectors.bigquery.jobs import REQUEST, Jobs
from towpath.connectors.bigquery.types import schema_field
from towpath.connectors.google_errors import google_errors
from towpath.core.session import LEFTOVER_SECONDS
from towpath.errors import TowpathError
from towpath.formats.parquet_writer import parquet_writer
from towpath.values.arrays import plain_table

# A table takes 1,500 load jobs a day and five in ten seconds, so many parts share one.
UPLOAD_BYTES = 256 * 2**20
LIFETIME = dt.timedelta(seconds=LEFTOVER_SECONDS)  # BigQuery itself sweeps up after a killed run


class Staging:
    def __init__(self, client: Any, jobs: Jobs, dataset: str) -> None:
        self._client = client
        self._jobs = jobs
        self._dataset = dataset
        self.tables: dict[str, pa.Schema] = {}
        self._open: tuple[str, IO[bytes], parquet.ParquetWriter] | None = None

    def reserve(self) -> str:
        """A name, whose table or view is dropped at the end."""
        self.tables[name := f"{self._dataset}.stage_{uuid.uuid4().hex}"] = pa.schema([])
        return name

    def create(self, fields: list[bigquery.SchemaField], columns: pa.Schema, shared: str | None = None) -> str:
        """One that is given a name outlasts the session."""
        name = shared or self.reserve()
        table = bigquery.Table(name, fields)
        table.expires = dt.datetime.now(dt.UTC) + LIFETIME
        self.tables[name] = columns
        with google_errors(f"Creating a staging table in {self._dataset}"):
            self._client.create_table(table, exists_ok=True, **REQUEST)
        return name

    def write(self, table: str, rows: pa.Table) -> None:
        """The file gets every column of the table, with NULL in those that the rows lack."""
        rows = plain_table(pa.concat_tables([self.tables[table].empty_table(), rows], promote_options="default"))
        if self._open and (self._open[0], self._open[2].schema) != (table, rows.schema):
            self.flush()
        if not self._open:
            file = tempfile.TemporaryFile("r+b")  # noqa: SIM115  # Google's client refuses the mode "w+b".
            self._open = table, file, parquet_writer(file, rows.schema)
        self._open[2].write_table(rows)
        if self._open[1].tell() > UPLOAD_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._open:
            (table, file, writer), self._open = self._open, None
            with file:
                writer.close()
                self._jobs.load(file, table, staged_fields(self.tables[table]))

    def close(self) -> None:
        if self._open:
            with suppress(OSError), self._open[1]:
                self._open[2].close()
        for table in (each for each in self.tables if each.startswith(f"{self._dataset}.stage_")):
            with suppress(TowpathError):
                self.drop(table)

    def sweep(self) -> None:
        """For tables whose expiry was lifted by a run that was then killed."""
        with suppress(TowpathError), google_errors(f"Listing {self._dataset}"):
            for each in self._client.list_tables(self._dataset, **REQUEST):
                if each.table_id.startswith("stage_") and each.created < dt.datetime.now(dt.UTC) - LIFETIME:
                    self.drop(f"{self._dataset}.{each.table_id}")

    def drop(self, table: str) -> None:
        with google_errors("Dropping a staging table"):
            self._client.delete_table(table, not_found_ok=True, timeout=20, retry=None)


def staged_fields(columns: pa.Schema) -> list[bigquery.SchemaField]:
    return [schema_field(column, staged=True) for column in columns]
