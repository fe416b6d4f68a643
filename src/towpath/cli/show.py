"""Print rows on the terminal."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text
lazy import pyarrow as pa  # `towpath status` shows no Arrow table, and should start quickly.

lazy from towpath.values.arrays import whole
lazy from towpath.values.convert import as_text, standardised
lazy from towpath.values.types import type_name

_DASH = Text("-")


def show_rows(rows: pa.Table) -> None:
    headings, columns = [], []
    for name, values in zip(rows.column_names, map(whole, rows.columns), strict=True):
        headings.append(Text.assemble(_printable(name), "\n", (type_name(values.type), "dim")))
        columns.append((values if values.type == pa.binary() else as_text(standardised(values))).to_pylist())
    show_table(headings, zip(*columns, strict=True), null=Text("NULL", "dim"))


def show_table(headings: Sequence[str | Text], rows: Iterable[Sequence[object]], null: Text = _DASH) -> None:
    table = Table(header_style="bold", box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(null if value is None else Text(_printable(str(value))) for value in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def show_notes(notes: Sequence[str]) -> None:
    """Print the notes under a table, each in full on one line, without control codes."""
    if notes:
        print()
    for note in notes:
        print("".join(each if each.isprintable() else " " for each in note))


def _printable(text: str) -> str:
    """Shorten the text, and quote it if it would otherwise mislead or send control codes to the terminal."""
    if text != text.strip() or text in ("", "NULL") or not text.replace("\N{IDEOGRAPHIC SPACE}", " ").isprintable():
        return repr(text[:200])
    return f"{text[:200]}…" if len(text) > 200 else text
