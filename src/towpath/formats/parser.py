"""A run's files as batches, with its bad rows counted and placed."""

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from towpath.config.reading import bad_rows_allowed, too_many_bad_rows
from towpath.core import Batch, Fetched, Place, Reject
from towpath.core.batch import batch_sizes
from towpath.errors import DataError, StalePlanError, listed
from towpath.formats.csv_reader import CsvReader
from towpath.formats.layout import Reading
from towpath.formats.raw import BadRow, Reader, Rows, typed
from towpath.formats.streams import FileError
from towpath.formats.totals import FileEnd
from towpath.util.channel import in_order
from towpath.values.arrays import Numbers
lazy from towpath.formats.jsonl_reader import JsonLinesReader
lazy from towpath.formats.parquet_reader import ParquetReader
lazy from towpath.formats.xlsx_reader import XlsxReader

_SAMPLE_BYTES = 2**19
type _Chunk = tuple[_File, pa.RecordBatch, Numbers, Sequence[str]]  # rows, their origins, and the undeclared columns


def _reader(path: Path, reading: Reading) -> Reader:
    match reading.format.type:
        case "csv":
            return CsvReader(path, reading)
        case "jsonl":
            return JsonLinesReader(path, reading)
        case "parquet":
            return ParquetReader(path, reading)
        case "xlsx":
            return XlsxReader(path, reading)


@dataclass
class _File:
    name: str
    reader: Reader
    is_intact: Callable[[], bool]
    first: int = 0  # the origin of its record 0
    good: int = 0
    bad: list[BadRow] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)  # the bad rows with their lines, once the file has been read

    def named(self, error: FileError) -> Exception:
        return self.changed() or Place(self.name, self.name).error(str(error), error.detail)

    def changed(self) -> Exception | None:
        return None if self.is_intact() else StalePlanError(f"{self.name} changed while it was read.", file=self.name)

    def refusal(self, row: BadRow, reason: str) -> Exception:
        return self.changed() or self.place(self.reader.lines([row.record])[0], row).error(
            f": {row.cause}. {reason}",
            f"The value is {row.value!r}." if row.value is not None else "",
            row.field.name if row.field else None,
        )

    def place(self, line: int, row: BadRow | None = None) -> Place:
        return Place(f"{self.name}, {self.reader.place(line, row.field if row else None)}", self.name, line)


class Parser:
    """Reads one run's bundles, one after another. Origins and the allowance of bad rows run through them all."""

    def __init__(self, reading: Reading, *, sample: bool = False, each_file: bool = False) -> None:
        """A `sample` is the first stretch of rows alone. With `each_file`, each has an allowance of its own."""
        self._each_file = each_file
        self._reading = reading
        self._sample = sample
        self._sizes = batch_sizes(reading.filters)
        self._files: list[_File] = []
        self._next_origin = 0
        self._bad_rows = 0

    def batches(self, bundle: Sequence[Fetched]) -> Generator[Batch]:
        """The last batch, which may have no rows, carries the bundle's rejects."""
        return self._batches(
            [_File(each.listed.key, _reader(each.path, self._reading), each.is_intact) for each in bundle]
        )

    def batches_of(self, name: str, reader: Reader) -> Generator[Batch]:
        """For a run that reads this one source."""
        yield from self._batches([_File(name, reader, lambda: True)])
        self.finish()

    def finish(self) -> None:
        """Judge the share of bad rows, which is known only after the run's last bundle."""
        if not self._each_file:
            self._refuse_share(self._files)

    def _refuse_share(self, files: list[_File]) -> None:
        bad = sum(len(file.bad) for file in files)
        read = bad + sum(file.good for file in files)
        if reason := too_many_bad_rows(self._reading.format.max_bad_rows, bad, read):
            worst = max(files, key=lambda file: len(file.bad))
            raise DataError(f"{worst.rejects[0]} {reason}", file=worst.name)

    def _batches(self, files: list[_File]) -> Generator[Batch]:
        chunks: list[_Chunk] = []
        size, room = 0, next(self._sizes)
        notes: dict[str, list[str]] = {}
        for file, rows in self._stretches(files):
            if not self._files or file is not self._files[-1]:
                file.first = self._next_origin
                self._files.append(file)
                self._bad_rows = 0 if self._each_file else self._bad_rows
            if rows is None:
                for note in self._finish_file(file):
                    notes.setdefault(note, []).append(file.name)
                continue
            if self._sample and size >= _SAMPLE_BYTES:
                yield self._batch(chunks, files, list(_rejects(file)))
                return
            self._count_bad(file, rows.bad)
            file.good += len(rows.records)
            if (values := rows.batch()).num_columns:
                if chunks and (size >= room or values.schema != chunks[0][1].schema):
                    yield self._batch(chunks, files)
                    chunks, size, room = [], 0, next(self._sizes)
                chunks.append((file, values, rows.records + self._next_origin, (*rows.layout.ignored, *rows.ignored)))
                size += values.get_total_buffer_size()
            self._next_origin += rows.span
        for file in files:
            if error := file.changed():
                raise error
        batch = self._batch(chunks, files, [reject for file in files for reject in file.rejects])
        batch.notes, batch.last = [f"{listed(keys, 3)}: {note}" for note, keys in notes.items()], True
        yield batch

    def _stretches(self, files: list[_File]) -> Iterator[tuple[_File, Rows | None]]:
        """Each file's stretches, and then None. Those that could be its last wait, since they may hold totals."""
        format = self._reading.format
        may_have_total = format.total_row == "bad" and format.header and format.type in ("csv", "xlsx")
        end = FileEnd(format.null_values)
        for file, rows in in_order(self._jobs(files)):
            if rows is None:
                yield from ((file, each) for each in end.without_totals())
                yield file, None
            elif may_have_total:
                yield from ((file, each) for each in end.hold(rows))
            else:
                yield file, rows

    def _jobs(self, files: list[_File]) -> Iterator[Callable[[], tuple[_File, Rows | None]]]:
        def job(file: _File, stretch: Callable[[], Rows] | None) -> tuple[_File, Rows | None]:
            try:
                return file, typed(stretch(), self._reading) if stretch else None
            except FileError as error:
                raise file.named(error) from None

        for file in files:
            try:
                for stretch in file.reader.stretches():
                    yield partial(job, file, stretch)
            except FileError as error:
                raise file.named(error) from None
            yield partial(job, file, None)

    def _finish_file(self, file: _File) -> list[str]:
        try:
            notes = file.reader.finish()
        except FileError as error:
            raise file.named(error) from None
        if file.bad and not file.good:
            raise file.refusal(file.bad[0], "The file has no good row, so it fails whatever `format.max_bad_rows` is.")
        if file.bad and (changed := file.changed()):
            raise changed
        file.rejects = list(_rejects(file))
        if self._each_file:
            self._refuse_share([file])
        return notes

    def _count_bad(self, file: _File, bad: Sequence[BadRow]) -> None:
        allowed = bad_rows_allowed(self._reading.format.max_bad_rows)
        for row in bad:
            file.bad.append(row := replace(row, record=row.record + self._next_origin - file.first))
            self._bad_rows += 1
            if self._bad_rows > allowed:
                raise file.refusal(
                    row,
                    f"That is one more bad row than the {allowed:,} that `format.max_bad_rows` allows."
                    if allowed
                    else "To load the rest and keep such rows aside, set `format.max_bad_rows`.",
                )

    def _batch(self, chunks: list[_Chunk], bundle: list[_File], rejects: Sequence[Reject] = ()) -> Batch:
        files, values, origins, ignored = zip(*chunks, strict=True) if chunks else (bundle, (), (), ())
        if values:
            rows = pa.Table.from_batches(values)
        else:
            fields = self._reading.by_position(0).fields if self._reading.columns else ()
            rows = pa.schema([(each.name, each.type) for each in fields]).empty_table()
        names = list(dict.fromkeys(each.name for each in (*files[:1], *files[-1:])))
        locate = partial(self._locate, Place(" to ".join(names), names[0]) if names else Place("The source"))
        numbers, left_out = np.concatenate([np.empty(0, np.int64), *origins]), list(dict.fromkeys(chain(*ignored)))
        return Batch(rows, numbers, locate, read=len(rows) + len(rejects), rejects=rejects, ignored=left_out)

    def _locate(self, whole: Place, origin: int | None) -> Place:
        if origin is None:
            return whole
        file = self._files[bisect_right(self._files, origin, key=lambda each: each.first) - 1]
        return file.place(file.reader.lines([origin - file.first])[0])


def _rejects(file: _File) -> Iterator[Reject]:
    lines = file.reader.lines([row.record for row in file.bad]) if file.bad else []
    for row, line in zip(file.bad, lines, strict=True):
        column = row.field.name if row.field else None
        yield Reject(file.name, line, column, row.cause, row.content, file.place(line, row).text)
