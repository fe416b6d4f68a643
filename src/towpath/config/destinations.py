"""The `destination` and `checks` of a pipeline."""

import datetime as dt
import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from towpath.config.base import BlockName, Model, Name, Names, OneOrMore, Sql
from towpath.config.dates import only_date, with_date
from towpath.errors import nearest
from towpath.values.names import fold

STATE_SCHEMA = "_towpath"


class Checks(Model):
    """What must hold for the table as it would be after the load."""

    non_null: Names = []
    """Columns that may hold no NULL."""
    unique_key: Names = []
    """Columns that together differ in every row."""
    row_conditions: Annotated[list[Sql], OneOrMore] = []
    """SQL conditions that no row may make false."""


class TableDestination(Model):
    """A database table."""

    database: BlockName
    """The database's block."""
    table: str
    """`schema.table`. It may hold `{date}`."""
    mode: Literal["replace", "append", "merge"]
    """What happens to the rows that are already there."""
    key: Names = []
    """For `merge`: the columns that identify a row."""
    order_by: Names = []
    """For `merge`: of two rows with one key, the one that is highest in these columns wins."""
    replace_where: Sql | None = None
    """For `replace`: replace only the rows that meet this SQL condition."""
    partition_by: Name | None = None
    """BigQuery: the date, datetime or timestamp column that partitions a new table."""
    partition_unit: Literal["hour", "day", "month", "year"] = "day"
    """BigQuery: how much time one partition holds."""
    cluster_by: Names = Field([], max_length=4)
    """BigQuery: the columns that cluster a new table."""
    location: Name | None = None
    """BigQuery: where a new dataset is created."""
    new_columns: Literal["fail", "add"] = "fail"
    """What to do with a column that the table lacks."""
    allow_empty: bool = False
    """Let a `replace` with no rows empty the table."""

    @field_validator("table")
    @classmethod
    def _schema_and_table(cls, name: str) -> str:
        if not re.fullmatch(r"[\w$ -]+\.[\w$ -]+", with_date(only_date(name), dt.date.min)):
            raise ValueError(f"`{name}` is refused: write schema.table, in letters, digits, spaces, _, $ and -")
        if name.lower().startswith(STATE_SCHEMA):
            raise ValueError(f"`{STATE_SCHEMA}` holds the record of loads and cannot be loaded into")
        return name

    @model_validator(mode="after")
    def _options_suit_mode(self) -> Self:
        if self.mode == "merge" and not self.key:
            raise ValueError("`mode: merge` needs a `key`")
        for option, mode in {"key": "merge", "order_by": "merge", "replace_where": "replace"}.items():
            if getattr(self, option) and self.mode != mode:
                raise ValueError(f"`{option}` is for `mode: {mode}`")
        return self

    @property
    def replaces_all(self) -> bool:
        return self.mode == "replace" and not self.replace_where

    def table_on(self, date: dt.date) -> str:
        return with_date(self.table, date)

    def check_columns(self, names: list[str]) -> None:
        """Raises ValueError unless the options name columns that are loaded."""
        wanted = {"key": self.key, "order_by": self.order_by, "cluster_by": self.cluster_by}
        for option, columns in (wanted | {"partition_by": [self.partition_by] if self.partition_by else []}).items():
            for column in columns:
                if fold(column) not in map(fold, names):
                    raise ValueError(
                        f"`destination.{option}` names `{column}`, which is not loaded. {nearest(column, names)}"
                    )
