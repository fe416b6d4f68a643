"""Asking PostgreSQL what it makes of text, in the types that only it can read."""

from contextlib import suppress
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa

from towpath.connectors.postgres.types import unsized
from towpath.values.arrays import Numbers, plain


def _positions(connection: psycopg.Connection[Any], texts: pa.Array, condition: str) -> Numbers:
    sql = (
        f"SELECT place - 1 FROM unnest(%b::text[]) WITH ORDINALITY AS u(v, place) WHERE {condition.replace('%', '%%')}"
    )
    return np.array([at for (at,) in connection.execute(sql.encode(), [plain(texts).to_pylist()])], np.int64)


def rounded(connection: psycopg.Connection[Any], spelt: str, texts: pa.Array) -> Numbers:
    """Return the positions of the values that the type's size would change."""
    name = "interval" if spelt.startswith("interval") else unsized(spelt).removesuffix("[]")
    wide = {"money": "numeric", "real": "text::float8", "character": "bpchar", "bit": "varbit"}.get(name, name)
    wide += "[]" * spelt.endswith("[]")
    return _positions(connection, texts, f"v::{spelt}::{wide} <> v::{wide}")


def respelt(connection: psycopg.Connection[Any], spelt: str, texts: pa.Array) -> Numbers:
    """Return the positions of those that would read back otherwise, either as the type's output or cast to text."""
    spellings = "v::money::numeric::text" if spelt == "money" else f"concat(v::{spelt}), v::{spelt}::text"
    with suppress(psycopg.DataError, psycopg.IntegrityError, psycopg.ProgrammingError), connection.transaction():
        return _positions(connection, texts, f"v IS NOT NULL AND v NOT IN ({spellings})")
    return np.empty(0, np.int64)  # One cannot be read at all. COPY will refuse it too, and name its row.
