"""Rows on the terminal."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text
lazy import pyarrow as pa

lazy from towpath.values.arrays import whole
lazy from towpath.values.convert import as_text, standardised
lazy from towpath.values.types import type_name


def show_rows(rows: pa.Table) -> None:
    # Imported late, since `towpath status` shows no Arrow table and should start quickly.
    table = Table(header_style="bold", box=None, pad_edge=False)
    columns = []
    for name, values in zip(rows.column_names, map(whole, rows.columns), strict=True):
        table.add_column(Text.assemble(_printable(name), "\n", (type_name(values.type), "dim")), overflow="fold")
        columns.append((values if values.type == pa.binary() else as_text(standardised(values))).to_pylist())
    for row in zip(*columns, strict=True):
        table.add_row(*(Text("NULL", "dim") if value is None else Text(_printable(str(value))) for value in row))
    _print(table)


def show_table(names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(header_style="bold", box=None, pad_edge=False)
    for name in names:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*(Text("-" if value is None else _printable(str(value))) for value in row))
    _print(table)


def show_notes(notes: Sequence[str]) -> None:
    """Under a table, each whole and on one line, without control codes."""
    if notes:
        print()
    for note in notes:
        print("".join(each if each.isprintable() else " " for each in note))


def _print(table: Table) -> None:
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def _printable(text: str) -> str:
    """Quoted where it would otherwise mislead, or carry control codes to the terminal."""
    plain = (
        text.replace("\N{IDEOGRAPHIC SPACE}", " ").isprintable() and text == text.strip() and text not in ("", "NULL")
    )
    return text[:200] + "…" * (len(text) > 200) if plain else repr(text[:200])
