"""What MySQL needs of a merge's key: an index, and values short enough to sort."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from towpath.connectors.mysql.types import index_part
from towpath.core import Dialect
from towpath.errors import RefusedRowError
from towpath.values.names import fold

_INDEX_CHARACTERS = 700  # InnoDB indexes 3,072 bytes, and allows four for each character.
_MOST_INDEX_PARTS = 16
_SORTED_BYTES = 16_000  # Their sort key fits the session's max_sort_length.


def index(sql: Dialect, columns: Iterable[pa.Field], names: Iterable[str]) -> str:
    """Define an index on those of the named columns that can have one. It is not unique, since it may hold prefixes."""
    known = {fold(each.name): each for each in columns}
    fields = [known[name] for name in dict.fromkeys(map(fold, names)) if name in known][:_MOST_INDEX_PARTS]
    parts = [
        sql.quote(each.name) + length
        for each in fields
        if (length := index_part(sql.column_type(each.type), _INDEX_CHARACTERS // len(fields))) is not None
    ]
    return f"INDEX ({', '.join(parts)})" if parts else ""


def refuse_long_keys(rows: pa.Table, names: Sequence[str]) -> None:
    """A sort ignores the end of a long value, so two keys could pass for one."""
    for name, values in zip(rows.column_names, rows.columns, strict=True):
        if fold(name) in map(fold, names) and values.type in (pa.string(), pa.binary()):
            row = pc.index(pc.greater(pc.binary_length(values), _SORTED_BYTES), True).as_py()
            if row >= 0:
                problem = f"MySQL can merge by values of up to {_SORTED_BYTES:,} bytes. Merge by a hash of this one."
                raise RefusedRowError(row, name, problem)
