"""Fitting parts to the table that they are bound for."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from towpath.config.destinations import TableOptions
from towpath.core.batch import Batch
from towpath.core.database import Table, TableColumn, Target
from towpath.errors import DataError, counted, listed
from towpath.values.arrays import flags, plain, whole
from towpath.values.names import fold, repeated
from towpath.values.retyping import convert_from_database, convert_from_file, is_parsed
from towpath.values.types import NUMBER, type_name


class Fitting:
    """The table's columns as they will be after the load, which grow as parts arrive."""

    def __init__(
        self, target: Target, table: Table | None, new_column: Callable[[str, pa.DataType], TableColumn]
    ) -> None:
        if table and (twice := repeated(column.name for column in table.columns)):
            raise DataError(f"{target.name} has two columns called `{twice[0]}` but for their case. Rename either.")
        self._target = target
        self._new_column = new_column
        self._existing = {fold(column.name): column for column in table.columns} if table else {}
        self._columns = dict(self._existing)
        self._loaded: dict[str, TableColumn] = {}
        self._in_every_part: set[str] | None = None

    @property
    def columns(self) -> list[TableColumn]:
        return list(self._columns.values())

    @property
    def loaded(self) -> list[TableColumn]:
        return list(self._loaded.values())

    @property
    def added(self) -> list[TableColumn]:
        return [column for key, column in self._columns.items() if key not in self._existing]

    @property
    def patchy(self) -> list[TableColumn]:
        """Columns of the existing table that some of the parts bring and others lack."""
        return [self._loaded[key] for key in self._existing if key in self._loaded.keys() - (self._in_every_part or ())]

    def adopt(self, columns: pa.Schema, source: str) -> list[TableColumn]:
        """Take note of a part's columns, and give the table's column for each."""
        options, name = self._target.destination, self._target.name
        given = {fold(column.name): column for column in columns}
        new = [column.name for key, column in given.items() if key not in self._columns]
        if not isinstance(options, TableOptions):
            if self._columns and given.keys() != self._columns.keys():
                raise DataError(f"{source} has other columns than the rows before it. Declare `columns`.")
        elif new and self._columns and options.new_columns == "fail":
            raise DataError(
                f"{source} has {counted(len(new), 'column')} that {name} lacks. "
                "Set `destination.new_columns: add`, or leave it out with `columns` or a `drop` filter.",
                f"New: {listed(new, 30)}",
            )
        try:
            options.check_columns(columns.names)
        except ValueError as error:
            raise DataError(f"{source} lacks a column that `destination` names.", str(error)) from None
        for key, column in self._columns.items():
            if key in given and column.generated:
                raise DataError(f"{name} computes `{column.name}` itself. Leave it out with a `drop` filter.")
            if key not in given and column.required and not column.has_default and options.mode != "merge":
                raise DataError(f"{source} lacks the column `{column.name}`, which {name} requires.")
        for key, column in given.items():
            if key not in self._columns:
                self._columns[key] = self._new_column(column.name, column.type)
            self._loaded[key] = self._columns[key]
        self._in_every_part = set(given) if self._in_every_part is None else self._in_every_part & set(given)
        return [self._columns[key] for key in given]

    def fit(self, part: Batch) -> pa.Table:
        """The part's rows under the table's names and in its types."""
        columns = self.adopt(part.rows.schema, part.place())
        fitted = [self._fit(values, column, part) for values, column in zip(part.rows.columns, columns, strict=True)]
        return pa.table(fitted, [column.name for column in columns])

    def _fit(self, values: pa.ChunkedArray, column: TableColumn, part: Batch) -> pa.ChunkedArray | pa.Array:
        name = self._target.name
        if column.holds and column.holds(values.type):
            values = plain(whole(values)).cast(column.own)
        elif values.type != column.type or column.misfits:
            given = values.type
            converter = convert_from_database if self._target.from_database else convert_from_file
            values, misfits = converter(whole(values), column.type, self._target.timezone)
            if self._target.from_database and column.respelt and is_parsed(given, column.type) and not len(misfits):
                misfits = column.respelt(values)
            if column.misfits and not len(misfits):
                misfits = column.misfits(values)
            if len(misfits):
                remedy = "Change the table's column, or convert" if fold(column.name) in self._existing else "Convert"
                # A filter reads a number of no stated size as a decimal that it may not fit either.
                where = "with a cast in `source.query`" if given == NUMBER else "in the source or with an `add` filter"
                raise DataError(
                    f"{part.place(misfits[0])}, column `{column.name}`: the value does not fit {name}'s "
                    f"{type_name(column.declared)} exactly. {remedy} the value {where}."
                )
        is_key = fold(column.name) in map(fold, self._target.destination.key)
        if values.null_count and (is_key or column.required):
            row = int(np.argmax(flags(values.is_null())))
            why = "it is part of `destination.key`" if is_key else f"{name} requires it"
            raise DataError(f"{part.place(row)}, column `{column.name}`: the value is NULL, but {why}.")
        return values


def schema_of(columns: list[TableColumn]) -> pa.Schema:
    return pa.schema([(column.name, column.declared) for column in columns])
