"""Keeping a function's rows on disk until it has ended, when every column's type can be known."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, compress, count, repeat
from operator import length_hint
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from towpath.errors import DataError, counted
from towpath.formats.layout import MAX_COLUMNS, Reading
from towpath.sources.records.function import is_frame
from towpath.sources.records.values import SCALARS, Json, Piece, Unusable, as_json, pieces_of, scalar
from towpath.values.arrays import flags, plain, whole
from towpath.values.convert import standardised
from towpath.values.engine import EvaluationError
from towpath.values.names import fold
from towpath.values.types import NUMBER, SIZED_NUMBER, TYPES, decimal, type_name

CHUNK_BYTES = 8 * 2**20
CELL_BYTES = 32  # about what a value takes besides its text
_WIDER = [{"integer", "float"}, {"integer", "decimal"}]


class ColumnProfile:
    """What has been seen under one key."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.kinds: list[str] = []  # those that share a type with the first value's
        self.null_type = TYPES["string"]  # in case no row has a value
        self._types: set[pa.DataType] = set()
        self._whole_digits = self._scale = 0

    def add(self, piece: Piece) -> None:
        if piece.kind not in [*self.kinds, "unusable"] and (not self.kinds or {*self.kinds, piece.kind} in _WIDER):
            self.kinds.append(piece.kind)
        if piece.kind in self.kinds:
            self._types.add(piece.values.type)
        if piece.values.type == NUMBER:
            digits = pc.extract_regex(plain(piece.values).drop_null(), r"^-?0*(?P<whole>\d*)\.?(?P<part>\d*?)0*$")
            before, after = (pc.max(pc.binary_length(each)).as_py() or 0 for each in digits.flatten())
        elif pa.types.is_decimal(type_ := piece.values.type):
            before, after = type_.precision - type_.scale, type_.scale
        else:
            return
        self._whole_digits, self._scale = max(self._whole_digits, before), max(self._scale, after)

    @property
    def type(self) -> pa.DataType:
        if "float" in self.kinds:
            return pa.float64()
        if len(self._types) <= 1 and NUMBER not in self._types:
            return next(iter(self._types), self.null_type)
        if self.kinds == ["integer"]:
            return decimal(38, 0)
        # The usual size leaves room for later runs, whose values must fit the table that this one creates.
        return decimal(38, max(min(max(self._scale, SIZED_NUMBER.scale), 38 - self._whole_digits), 0))


class Spool:
    """A file of chunks. Each is a number of rows, the positions of those with no key to load, and their pieces."""

    def __init__(self, label: str, reading: Reading) -> None:
        self.label = label
        self.columns: dict[str, ColumnProfile] = {}  # by folded key, declared or not
        self.each_has_undeclared_key = True
        self.is_complete = True  # unless it holds only the first rows
        self._declared = set(map(fold, reading.sources))
        self._json = {fold(each.source or each.name) for each in reading.columns if each.type == "json"}
        self._pending: list[dict[Any, Any]] = []
        self._pending_bytes = 0
        self._written = 0
        self._file = TemporaryFile()  # noqa: SIM115

    def __str__(self) -> str:
        return counted(len(self), "row")

    def close(self) -> None:
        with suppress(OSError):  # The disk may be too full for what is buffered.
            self._file.close()

    def __len__(self) -> int:
        return self._written + len(self._pending)

    def add(self, item: Any) -> None:
        """Take a copy of a row, a DataFrame or a record batch."""
        if type(item) is dict or isinstance(item, Mapping):
            if SCALARS.issuperset(map(type, item.values())):
                row = dict(item)
            else:
                row = {key: value if type(value) in SCALARS else scalar(value) for key, value in item.items()}
            self._pending.append(row)
            self._pending_bytes += sum(map(length_hint, row.values()), CELL_BYTES * (len(row) + 1))
            if self._pending_bytes > CHUNK_BYTES:
                self.flush()
        elif isinstance(item, pa.RecordBatch) or is_frame(item):
            self.flush()
            self._add_table(item)
        elif not isinstance(item, list | tuple) or item:
            raise DataError(
                f"{self.label} gave a value of type {type(item).__name__} in place of row {len(self) + 1:,}. "
                "Yield a dict, a list of dicts, a DataFrame or an Arrow table, from a function that is not async."
            )

    def flush(self) -> None:
        rows, self._pending, self._pending_bytes = self._pending, [], 0
        if rows:
            self._add_rows(rows)

    def chunks(self) -> Iterator[tuple[int, list[int], list[Piece]]]:
        self._file.seek(0)
        while self._file.peek(1):
            yield pickle.load(self._file)

    def _add_rows(self, rows: list[dict[Any, Any]]) -> None:
        keys = list(dict.fromkeys(chain.from_iterable(rows)))
        if len(rows) > 1 and len(rows) * len(keys) * CELL_BYTES > 4 * CHUNK_BYTES:  # the rows share few keys
            self._add_rows(rows[: len(rows) // 2])
            return self._add_rows(rows[len(rows) // 2 :])
        wanted = self._wanted(keys, rows)
        pieces = [each for key in wanted for each in self._pieces(key, list(map(dict.get, rows, repeat(key))))]
        self.each_has_undeclared_key &= not any(map((set(keys) - set(wanted)).isdisjoint, rows))
        return self._write(len(rows), list(compress(count(), map(set(wanted).isdisjoint, rows))), pieces)

    def _add_table(self, table: Any) -> None:
        if is_pandas := is_frame(table):
            table = table.reset_index(allow_duplicates=True) if any(table.index.names) else table
        keys = list(table.columns if is_pandas else table.column_names)
        if not len(table):
            return
        wanted = self._wanted(keys, [keys])
        self.each_has_undeclared_key &= len(wanted) < len(keys)
        size = table.memory_usage(deep=True).sum() if is_pandas else table.nbytes
        step = max(len(table) * CHUNK_BYTES // max(size, 1), 1)
        for start in range(0, len(table), step):
            part = (table.iloc if is_pandas else table)[start : start + step]
            columns = [column for _, column in part.items()] if is_pandas else part.columns
            pairs = (pair for pair in zip(keys, columns, strict=True) if pair[0] in wanted)
            pieces = [piece for key, column in pairs for piece in self._typed_pieces(key, column)]
            self._write(len(part), [] if wanted else list(range(len(part))), pieces)

    def _wanted(self, keys: list[Any], rows: Sequence[Any]) -> list[str]:
        """Take note of the keys, and return those whose values are loaded."""
        for key in keys:
            if not isinstance(key, str) or not key.strip() or key.encode(errors="ignore").decode() != key:
                number = self._written + next(at for at, row in enumerate(rows, 1) if key in row)
                raise DataError(f"{self.label}, row {number:,}: a key is blank or is not text. Give it a name.")
            self.columns.setdefault(fold(key), ColumnProfile(str.__str__(key)))
        if len(self.columns) > MAX_COLUMNS:
            raise DataError(f"{self.label} gave more than {MAX_COLUMNS:,} different keys, which is the limit.")
        return [key for key in keys if fold(key) in self._declared or not self._declared]

    def _pieces(self, key: str, values: list[Any]) -> Iterator[Piece]:
        if fold(key) in self._json:  # where the text "1" must not become the number 1
            values = [each if each is None or isinstance(each, Json | Unusable) else as_json(each) for each in values]
        return pieces_of(fold(key), values)

    def _typed_pieces(self, key: str, column: Any) -> Iterator[Piece]:
        if getattr(column, "dtype", None) == np.dtype(object):
            values = column.where(column.notna(), None)
            yield from self._pieces(key, [each if type(each) in SCALARS else scalar(each) for each in values])
            return
        try:
            # A slice would take the whole of its array into the file.
            array = standardised(pa.concat_arrays([whole(pa.array(column))]))
        except (pa.ArrowException, EvaluationError) as error:
            place = f"{self.label}, from row {self._written + 1:,}, column `{key}`"
            raise DataError(
                f"{place}: the values cannot be loaded. Convert them in the function.", str(error)
            ) from None
        if array.null_count < len(array):
            yield Piece(fold(key), type_name(array.type).partition("(")[0], array)
        else:
            self.columns[fold(key)].null_type = array.type

    def _write(self, rows: int, keyless: list[int], pieces: list[Piece]) -> None:
        for piece in sorted(pieces, key=lambda each: np.argmax(flags(each.values.is_valid()))):
            self.columns[piece.key].add(piece)
        pickle.dump((rows, keyless, pieces), self._file, pickle.HIGHEST_PROTOCOL)
        self._file.flush()
        self._written += rows
