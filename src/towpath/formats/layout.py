"""Decide which of a file's columns are read, under what names and as what types."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pyarrow as pa

from towpath.config.filters import Filter, columns_after, leading_projection, surviving
from towpath.config.reading import Column, Format
from towpath.core import TableColumn
from towpath.errors import listed
from towpath.formats.streams import FileError
from towpath.values.names import fold, repeated
from towpath.values.types import Spelling, arrow_type

HEADER_WITHIN_LINES = 100
MAX_COLUMNS = 10_000


@dataclass(frozen=True)
class Field:
    name: str
    position: int
    type: pa.DataType | None  # None keeps the file's own
    spelling: Spelling
    private: bool  # dropped, hashed or rewritten by a filter, so never kept or shown


@dataclass(frozen=True)
class Layout:
    fields: tuple[Field, ...]
    width: int
    ignored: tuple[str, ...] = ()
    unnamed: tuple[int, ...] = ()  # positions with no name in the header, which cannot be loaded
    absent: tuple[Field, ...] = ()  # optional columns that the file lacks; a position here is among those loaded
    header: tuple[str, ...] = ()

    @cached_property
    def named(self) -> int:
        return sum(map(bool, self.header))

    @property
    def hides_nothing(self) -> bool:
        return sum(not each.private for each in self.fields) + len(self.unnamed) == self.width


@dataclass(frozen=True)
class Reading:
    """How a pipeline reads its files."""

    format: Format
    columns: Sequence[Column] = ()
    filters: Sequence[Filter] = ()
    timezone: str = "UTC"
    table: Sequence[TableColumn] = ()  # the destination's columns, which stand in for undeclared ones
    within: range | None = None  # the columns of a sheet that count
    holds_nul: bool = True  # whether the destination's text can hold the character U+0000
    _layouts: dict[tuple[str, ...], Layout] = field(default_factory=dict, compare=False)

    @cached_property
    def sources(self) -> list[str]:
        """Return the name that each declared column has in the file."""
        return [column.source or column.name for column in self.columns]

    @cached_property
    def required(self) -> list[str]:
        """Return the `sources` of the columns that are not optional."""
        return [name for name, column in zip(self.sources, self.columns, strict=True) if not column.optional]

    def lacking(self, cells: Iterable[str]) -> list[str]:
        """Return the declared columns, optional or not, that are not among these names."""
        present = set(map(fold, cells))
        return [name for name in self.sources if fold(name) not in present]

    def missing_from(self, cells: Iterable[str]) -> list[str]:
        """Return the columns that these names lack to be the header: it needs each required one, and at least one."""
        lacking = self.lacking(cells)
        missing = [name for name in lacking if name in self.required]
        return missing or (lacking if len(lacking) == len(self.sources) else [])

    def header_among(self, rows: Iterable[Sequence[str]]) -> int | None:
        """Return the index of the first row that holds the most declared columns. A title may name a few."""
        fitting = []
        for at, cells in enumerate(rows):
            if not (lacking := self.lacking(cells)):
                return at
            if not self.missing_from(cells):
                fitting.append((len(lacking), at))
        return min(fitting)[1] if fitting else None

    def refuse_lookalikes(self, names: Collection[str], noun: str, line: int | None = None) -> None:
        """A column that a file has under nearly its declared name must not load as NULL."""
        if lacking := self.lacking(names):
            declared = set(map(fold, self.sources))
            others = {_letters(name): name for name in names if fold(name) not in declared}
            for name in lacking:
                if like := others.get(_letters(name)):
                    problem = f"has no {noun} `{name}`, but has `{like}`. Give that in the column's `from`."
                    raise FileError(problem, line=line)

    def absent_keys(self, keys: Sequence[str], each_has_undeclared_key: bool) -> list[str]:
        """Return a note on the required keys that no row has. Raise FileError if they seem to have been renamed."""
        self.refuse_lookalikes(keys, "key")
        if not keys or not (missing := [name for name in self.lacking(keys) if name in self.required]):
            return []
        names = listed(f"`{name}`" for name in missing)
        if each_has_undeclared_key:
            declared = set(map(fold, self.sources))
            raise FileError(
                f"no row has the key {names}, and every row has an undeclared key. If a key was renamed, give its "
                "new name in the column's `from`. If files may lack it, give the column `optional: true`.",
                f"The undeclared keys are: {listed((key[:40] for key in keys if fold(key) not in declared), 30)}",
            )
        return [f"no row has the key {names}, so NULL was loaded. If that is expected, set `optional: true`."]

    def no_header(self, rows: Iterable[Sequence[str]]) -> FileError:
        closest = min(rows, key=lambda cells: len(self.missing_from(cells)))
        missing = self.missing_from(closest)
        if len(missing) == len(self.sources) and self.format.type == "csv":
            remedy = "Check `format.delimiter` and `format.encoding`; for a file with no header, set `header: false`."
        else:
            remedy = "If the file calls a column something else, give that name in the column's `from`."
            remedy += " If files may lack it, give the column `optional: true`."
        return FileError(
            f"has no header with the {'columns' if len(missing) > 1 else 'column'} {listed(missing)}. {remedy}",
            f"The closest line has: {listed((cell[:40] for cell in closest), 30)}",
        )

    def refuse_rows_above(self, above: Iterable[tuple[int, Sequence[str]]], header: Sequence[str]) -> None:
        """A title leaves most of its line empty. A line as full as the header may be data, which must not vanish."""
        for line, cells in above:
            if 1 < sum(map(bool, header)) <= sum(bool(cell.strip()) for cell in cells) <= len(header):
                raise FileError(
                    "this looks like a row, but is above the header. Move it, or skip it with `format.skip_lines`.",
                    line=line,
                )

    def by_name(self, header: Sequence[str], line: int | None = None) -> Layout:
        key = tuple(header)
        if key not in self._layouts:
            self._layouts[key] = self._by_name([name.strip() for name in header], line)
        return self._layouts[key]

    def _by_name(self, header: list[str], line: int | None) -> Layout:
        if len(header) > MAX_COLUMNS:
            raise FileError(f"has more than {MAX_COLUMNS:,} columns, which is the limit.", line=line)
        positions = {fold(name): at for at, name in enumerate(header)}
        twice = repeated(filter(None, header))
        unnamed = tuple(at for at, name in enumerate(header) if not name)
        if not self.columns:
            if twice:
                raise FileError("the header has one name twice. Rename either column.", f"It is `{twice[0]}`.", line)
            if any("\0" in name for name in header):
                raise FileError("a name in the header holds U+0000. Remove it, or check `format.encoding`.", line=line)
            self._refuse_unrelated_header(header, line)
            layout = self._layout({name: at for at, name in enumerate(header) if name}, len(header))
            return replace(layout, unnamed=unnamed, header=tuple(header))
        if ambiguous := [name for name in self.sources if fold(name) in twice]:
            raise FileError(f"the header has `{ambiguous[0]}` twice. Rename either column.", line=line)
        self.refuse_lookalikes(header, "column", line)
        chosen = {each.name: positions.get(fold(name)) for each, name in zip(self.columns, self.sources, strict=True)}
        ignored = tuple(name for at, name in enumerate(header) if name and at not in chosen.values())
        return replace(self._layout(chosen, len(header)), ignored=ignored, unnamed=unnamed, header=tuple(header))

    def _refuse_unrelated_header(self, header: list[str], line: int | None) -> None:
        """An error message in place of a file would otherwise pass for a header of new columns."""
        if all(each.has_default for each in self.table) or not any(header):
            return
        if any(step.python or step.rename or step.select or step.drop for step in self.filters):
            return  # the table's columns need not be the file's
        if {fold(each.name) for each in self.table}.isdisjoint(map(fold, header)):
            raise FileError(
                "the header shares no column with the table, so this may be an error message or another table's "
                "data. Remove it or, if it is right, declare its `columns`.",
                f"The header has: {listed((name[:40] for name in header), 30)}",
                line,
            )

    def unnamed_values(self, position: int) -> str:
        """Name a column that has values but no name, for the summary. Refuse it if it would be lost."""
        if self.columns and self.format.header:
            return f"column {position + 1} (no name)"
        raise FileError(
            f"column {position + 1} has values but no name in the header. Name it, declare `columns`, "
            "or, if a title stands above the header, set `format.skip_lines`."
        )

    @property
    def positional_names(self) -> list[str]:
        return [column.name for column in self.columns or self.table]

    def fits_by_position(self, width: int) -> bool:
        """Whether a row of this many fields has the columns, less any optional ones at the end."""
        if not self.columns:
            return width == len(self.table)
        return 0 < width <= len(self.columns) and all(each.optional for each in self.columns[width:])

    def by_position(self, width: int) -> Layout:
        """Lay out a file with no header. `width` is the number of fields in its first row."""
        names = self.positional_names or [f"column_{number}" for number in range(1, min(width, MAX_COLUMNS) + 1)]
        first = self.within.start if self.within else 0
        width = width if self.fits_by_position(width) else len(names)
        return self._layout({name: first + at if at < width else None for at, name in enumerate(names)}, first + width)

    def _layout(self, positions: Mapping[str, int | None], width: int) -> Layout:
        try:
            names = columns_after(self.filters[: leading_projection(self.filters)], list(positions)) or []
            public = surviving(self.filters, list(positions))
        except ValueError as error:
            raise FileError("lacks a column that a filter names.", str(error)) from None
        declared = {column.name: column for column in self.columns}
        existing = {fold(column.name): column.type for column in self.table}
        fields, absent = [], []
        for at, name in enumerate(names):
            column = declared.get(name)
            spelling = Spelling(
                column.format if column else None,
                (column and column.timezone) or self.timezone,
                self.format.decimal,
                self.format.thousands,
                tuple(self.format.null_values),
                from_cells=self.format.type == "xlsx",
            )
            from_table = None if self.format.type == "parquet" else existing.get(fold(name), pa.string())
            type = arrow_type(column.type) if column else from_table
            if (position := positions[name]) is None:
                absent.append(Field(name, at, type, spelling, name not in public))
            else:
                fields.append(Field(name, position, type, spelling, name not in public))
        return Layout(tuple(fields), width, absent=tuple(absent))


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, fold(name)))
