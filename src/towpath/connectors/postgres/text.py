"""Asking PostgreSQL what it makes of text, in the types that only it can read."""

from typing import Any

import numpy as np
import psycopg
import pyarrow as pa

from towpath.values.arrays import Numbers, plain


def respelt(connection: psycopg.Connection[Any], spelt: str, texts: pa.Array) -> Numbers:
    """The positions of those that would read back otherwise, either as the type's output or cast to text."""
    value = f"v::{spelt}".replace("%", "%%")
    spellings = f"{value}::numeric::text" if spelt == "money" else f"concat({value}), {value}::text"
    given = "unnest(%b::text[]) WITH ORDINALITY AS u(v, place)"
    sql = f"SELECT place - 1 FROM {given} WHERE v IS NOT NULL AND v NOT IN ({spellings})"
    try:
        with connection.transaction():
            found = connection.execute(sql.encode(), [plain(texts).to_pylist()]).fetchall()
    except psycopg.DataError, psycopg.IntegrityError, psycopg.ProgrammingError:
        found = []  # One cannot be read at all. COPY will refuse it too, and name its row.
    return np.array([at for (at,) in found], np.int64)
