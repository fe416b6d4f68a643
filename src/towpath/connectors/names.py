"""The names that databases allow. It imports no driver, so that `towpath check` stays quick."""

import re
import unicodedata

from towpath.errors import DataError

_LONGEST = {"PostgreSQL": 63, "Redshift": 127}  # in bytes
_BIGQUERY_RESERVED = ("_TABLE_", "_FILE_", "_PARTITION", "_ROW_TIMESTAMP", "__ROOT__", "_COLIDENTIFIER", "_CHANGE_")


def check_length(engine: str, table: str, name: str) -> None:
    """A longer name would be cut short without a word."""
    if engine in _LONGEST and len(name.encode()) > _LONGEST[engine]:
        raise DataError(
            f"{table}: {engine} allows a name {_LONGEST[engine]} bytes. Give a shorter.", f"The name is `{name[:300]}`."
        )


def check_bigquery_column(name: str) -> None:
    def allowed(character: str) -> bool:
        kind = unicodedata.category(character)
        return kind[0] in "LNM" or kind in ("Pc", "Pd") or character in " &%=+:'<>#|"

    if len(name) > 300 or name.upper().startswith(_BIGQUERY_RESERVED) or not all(map(allowed, name)):
        raise DataError(
            "BigQuery does not allow a column's name. Give it another with `from` or a `rename` filter.",
            f"The name is `{name[:300]}`.",
        )


def check_bigquery_dataset(name: str) -> None:
    if not re.fullmatch(r"\w{1,1024}", name, re.ASCII):
        raise DataError(f"BigQuery does not allow a dataset called `{name}`. Use only letters, digits and _.")
