"""BigQuery as a source."""

import datetime as dt
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from towpath.databases.bigquery_jobs import REQUEST, Jobs
from towpath.databases.bigquery_types import arrow_type, quote
from towpath.google_errors import google_errors
from towpath.sources.base import Bound, Result, Snapshot
from towpath.values.types import TYPES


@dataclass(frozen=True)
class BigQuerySource:
    client: Any

    @property
    def identity(self) -> list[object]:
        return [self.client.project]

    @contextmanager
    def snapshot(self, timezone: str) -> Iterator["BigQuerySnapshot"]:
        yield BigQuerySnapshot(self.client, timezone)


class BigQuerySnapshot(Snapshot):
    """Each query sees a snapshot of its own. Nothing is written, since only a SELECT gets here."""

    dialect = "bigquery"

    def __init__(self, client: Any, timezone: str) -> None:
        super().__init__(timezone)
        self._client = client

    def quote(self, name: str) -> str:
        return quote(name)

    def table(self, name: str) -> str:
        return quote(name)

    def literal(self, value: Bound) -> str:
        if isinstance(value, dt.datetime):
            return f"{'TIMESTAMP' if value.tzinfo else 'DATETIME'} '{value}'"
        return super().literal(value)

    def read(self, sql: str, label: str, as_is: Callable[[str], bool] = lambda _: False) -> Result:
        job = Jobs(self._client, None, f"Reading {label}").query(sql)
        with google_errors(f"Reading {label}"):
            rows = job.result(job_retry=None, **REQUEST)
        columns = pa.schema(
            (each.name, TYPES["json"] if each.mode == "REPEATED" or each.fields else arrow_type(each))
            for each in rows.schema
        )
        return Result(columns, _batches(rows, label))


def _batches(rows: Any, label: str) -> Generator[Sequence[pa.Array], None, None]:
    with google_errors(f"Reading {label}"):
        for batch in rows.to_arrow_iterable():
            yield batch.columns
